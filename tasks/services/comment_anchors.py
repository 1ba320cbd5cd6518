"""Anchoring a new comment to its lines, and deriving where those lines are in another revision.

`CommentSources` runs its queries when it is created. Its methods block on git: call none inside a transaction.
"""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from uuid import UUID

from kandev.core.errors import Conflict, ValidationFailed
from kandev.core.text import format_count
from tasks.excerpts import Excerpt, create_excerpt, find_excerpt, find_excerpt_in_other_file, split_lines
from tasks.git.file_versions import RevisionFiles, get_checkpoint_files, open_current_files
from tasks.lifecycle.commands.authorization import STALE_REVISION_MESSAGE
from tasks.models import Checkpoint, Comment, Plan, Task
from tasks.models.plan import get_plan_version
from tasks.services.branches import get_local_worktree
from tasks.worktree_spec import WorktreeSpec

MAX_RENAME_CANDIDATES = 5


@dataclass(frozen=True)
class Position:
    """Where a thread is. An outdated one has its original lines, which have been changed or removed since."""

    path: str
    line: int | None
    line_end: int | None
    is_outdated: bool = False


def get_original_position(thread: Comment, *, is_outdated: bool = False) -> Position:
    return Position(thread.path, thread.line, thread.line_end, is_outdated)


def _move_position(thread: Comment, path: str, line: int | None) -> Position:
    if not line or not thread.line or not thread.line_end:
        return Position(path, thread.line, thread.line_end, is_outdated=True)
    return Position(path, line, line + thread.line_end - thread.line)


class CommentSources(ExitStack):
    """A task's plan, and its files at `revision`. Without a checkpoint of that revision, they are the current ones."""

    def __init__(self, task: Task, revision: str = "") -> None:
        super().__init__()
        self._requested_revision = revision
        self._plan = Plan.objects.filter(task=task).values_list("content", flat=True).first()
        self._recorded_revision = task.worktree.revision if task.worktree else ""
        self._repository_names: dict[UUID, str] = dict(task.repositories.values_list("id", "name"))
        self._lines: dict[tuple[UUID | None, str, str], list[str] | None] = {}
        self._worktree: WorktreeSpec | Conflict
        try:
            self._worktree = get_local_worktree(task)
        except Conflict as error:
            self._worktree = error
        checkpoints = Checkpoint.objects.filter(worktree=task.worktree_id, revision=revision)
        self._checkpoint = checkpoints.last() if revision else None

    @cached_property
    def _files(self) -> RevisionFiles:
        """Raises `Conflict` if this host cannot read them."""
        if isinstance(self._worktree, Conflict):
            raise self._worktree
        if self._checkpoint:
            return get_checkpoint_files(self._worktree, self._checkpoint.revision, self._checkpoint.commits)
        return self.enter_context(open_current_files(self._worktree))

    def read_revision(self) -> str:
        """The recorded revision, if this host cannot read the files."""
        with suppress(Conflict):
            return self._files.revision
        return self._recorded_revision

    def _read_lines(self, repository_id: UUID | None, path: str, side: str) -> list[str] | None:
        if (key := (repository_id, path, side)) not in self._lines:
            reader = self._files.readers.get(repository_id) if repository_id else None
            text = reader.read_file(path, from_base=side == Comment.Side.OLD) if reader else None
            self._lines[key] = None if text is None else split_lines(text)
        return self._lines[key]

    def find_repository_id(self, name: str) -> UUID:
        """`name` is the id, the name or the subdirectory of one of the task's repositories."""
        for repository_id, repository_name in self._repository_names.items():
            if name in (str(repository_id), repository_name, self._subdirectories.get(repository_id)):
                return repository_id
        names = ", ".join(self._repository_names.values()) or "none"
        raise ValidationFailed(f'repo: the task has no repository "{name}". Its repositories are: {names}.', "repo")

    @cached_property
    def _subdirectories(self) -> dict[UUID, str]:
        checkouts = () if isinstance(self._worktree, Conflict) else self._worktree.checkouts
        return {checkout.repository_id: checkout.subdirectory for checkout in checkouts}

    def qualify_path(self, repository_id: UUID | None, path: str) -> str:
        """`path` relative to the task's directory."""
        subdirectory = self._subdirectories.get(repository_id) if repository_id else ""
        return f"{subdirectory}/{path}" if subdirectory else path

    def anchor_comment(self, comment: Comment, *, displayed_code: str | None = None) -> None:
        """Validate the unsaved comment's path and lines, and set its revision and its excerpt.

        The files may have changed since the requested revision, if its lines are still `displayed_code`.
        """
        if comment.target == Comment.Target.PLAN:
            if self._plan is None:
                raise Conflict("The task has no plan to comment on.")
            comment.revision = get_plan_version(self._plan)
            _set_excerpt(comment, split_lines(self._plan), "the plan")
        elif comment.target == Comment.Target.FILE:
            self._anchor_to_file(comment, displayed_code)

    def _anchor_to_file(self, comment: Comment, displayed_code: str | None) -> None:
        self._set_repository(comment)
        comment.revision = self._files.revision
        reader = self._files.readers.get(comment.repository_id) if comment.repository_id else None
        lines = self._read_lines(comment.repository_id, comment.path, comment.side) if comment.line else []
        if self._requested_revision not in ("", comment.revision):
            code = (lines or [])[(comment.line or 1) - 1 : comment.line_end]
            if displayed_code is None or (comment.line and code != split_lines(f"{displayed_code}\n")):
                raise Conflict(STALE_REVISION_MESSAGE, "expected_revision")
        if not reader or lines is None or not (comment.line or reader.has_path(comment.path)):
            raise ValidationFailed(f'path: the {comment.side} version has no readable file "{comment.path}".', "path")
        _set_excerpt(comment, lines, f'"{comment.path}"')

    def _set_repository(self, comment: Comment) -> None:
        """Without a `repository_id`, the path is relative to the task's directory."""
        if comment.repository_id:
            if comment.repository_id not in self._repository_names:
                message = f"repository_id: the task has no repository {comment.repository_id}."
                raise ValidationFailed(message, "repository_id")
            return
        for repository_id, subdirectory in self._subdirectories.items():
            if subdirectory and comment.path.startswith(f"{subdirectory}/"):
                comment.repository_id, comment.path = repository_id, comment.path.removeprefix(f"{subdirectory}/")
                return
        if len(self._repository_names) > 1:
            raise ValidationFailed("repository_id: the task has several repositories. Name one.", "repository_id")
        comment.repository_id = next(iter(self._repository_names), None)

    def locate_threads(self, threads: Iterable[Comment]) -> dict[UUID, Position]:
        return {thread.id: self._locate_thread(thread) for thread in threads}

    def _locate_thread(self, thread: Comment) -> Position:
        if thread.target == Comment.Target.PLAN and thread.line and thread.revision != get_plan_version(self._plan):
            line = find_excerpt(split_lines(self._plan or ""), Excerpt(**thread.excerpt), thread.line)
            return _move_position(thread, "", line)
        if thread.target != Comment.Target.FILE or thread.revision == (
            self._requested_revision or self.read_revision()
        ):
            return get_original_position(thread)
        with suppress(Conflict):
            return self._locate_in_files(thread)
        return get_original_position(thread, is_outdated=thread.revision != self._recorded_revision)

    def _locate_in_files(self, thread: Comment) -> Position:
        if not thread.repository_id or not (reader := self._files.readers.get(thread.repository_id)):
            return get_original_position(thread, is_outdated=True)
        path = reader.find_renamed_path(thread.path) or thread.path
        if not thread.line:
            return Position(path, None, None, is_outdated=not reader.has_path(path))
        if not thread.excerpt:
            return _move_position(thread, path, None)
        excerpt = Excerpt(**thread.excerpt)
        if (lines := self._read_lines(thread.repository_id, path, thread.side)) is not None:
            return _move_position(thread, path, find_excerpt(lines, excerpt, thread.line))
        # A file that the task has added is not in the base, so git reports no rename of it.
        for other_path in reader.search_new_files(max(excerpt.lines, key=len))[:MAX_RENAME_CANDIDATES]:
            other_lines = self._read_lines(thread.repository_id, other_path, thread.side) or []
            if line := find_excerpt_in_other_file(other_lines, excerpt, thread.line):
                return _move_position(thread, other_path, line)
        return _move_position(thread, path, None)


def _set_excerpt(comment: Comment, lines: list[str], subject: str) -> None:
    if not comment.line or not comment.line_end:
        return
    if comment.line_end > len(lines):
        field = "line" if comment.line > len(lines) else "line_end"
        raise ValidationFailed(f"{field}: {subject} has only {format_count(len(lines), 'line')}.", field)
    comment.excerpt = asdict(create_excerpt(lines, comment.line, comment.line_end))
