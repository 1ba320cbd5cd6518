"""What the diff viewer reads. `open_diff` returns a token, and every read with that token shows the same revision."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.core import signing

from kandev.core.errors import Conflict, NotFound
from kandev.core.text import sanitize_text
from kandev.core.tokens import hash_text
from tasks import permissions
from tasks.authentication import TaskPrincipal
from tasks.git import comparisons, file_changes, file_patches
from tasks.git.comparisons import Comparison
from tasks.git.file_changes import FileChange, LineCounts
from tasks.git.file_patches import PatchPage
from tasks.git.process import READ_TIMEOUT_SECONDS, limit_timeouts
from tasks.models import ViewedFile
from tasks.services import branches
from tasks.services.branches import DiffScope

__all__ = ["PatchPage"]


@dataclass(frozen=True)
class OpenDiff:
    revision: str
    base: str
    skipped_paths: list[str]
    token: str = ""
    has_changes: bool = False


@dataclass(frozen=True)
class DiffReference:
    task_id: UUID
    token: str


@dataclass(frozen=True)
class RepositoryChanges:
    repository_id: UUID
    subdirectory: str
    changes: tuple[FileChange, ...]
    generated_paths: frozenset[str]
    viewed_paths: set[str]


def _create_signer(task_id: UUID) -> signing.Signer:
    """Without a signature, a member could name any object of the repository, such as another workspace's work."""
    return signing.Signer(salt=f"kandev.diff.{task_id}")


def get_current_summary(principal: TaskPrincipal, task_id: UUID) -> OpenDiff:
    """The state of the files now, without a token."""
    with branches.open_diff_range(principal, task_id, DiffScope()) as diff_range:
        return OpenDiff(diff_range.revision, diff_range.base, list(map(sanitize_text, diff_range.skipped_paths)))


def open_diff(principal: TaskPrincipal, task_id: UUID, scope: DiffScope) -> OpenDiff:
    """Compares no files, so that its time does not depend on the size of the diff."""
    with branches.open_diff_range(principal, task_id, scope) as diff_range:
        has_changes = any(map(comparisons.has_changes, diff_range.comparisons))
        sides = []
        for comparison in diff_range.comparisons:
            comparisons.retain_objects(comparison)
            sides.append((comparison.checkout.id.hex, comparison.source, comparison.old, comparison.new))
    token = _create_signer(task_id).sign_object(sides, compress=True)
    skipped_paths = list(map(sanitize_text, diff_range.skipped_paths))
    return OpenDiff(diff_range.revision, diff_range.base, skipped_paths, token, has_changes)


@contextmanager
def _restore_comparisons(principal: TaskPrincipal, diff: DiffReference) -> Iterator[list[Comparison]]:
    task = permissions.get_task(principal, diff.task_id)
    try:
        sides = _create_signer(task.id).unsign_object(diff.token)
    except signing.BadSignature:
        raise NotFound("The token does not identify a diff of this task. Reload the page.") from None
    checkouts = {checkout.id.hex: checkout for checkout in branches.get_local_worktree(task).checkouts}
    if any(checkout_id not in checkouts for checkout_id, *_ in sides):
        raise Conflict("The task's repositories have changed since you opened this diff. Reload the page.")
    with limit_timeouts(READ_TIMEOUT_SECONDS):
        yield [comparisons.restore_comparison(checkouts[checkout_id], *side) for checkout_id, *side in sides]


@contextmanager
def _select_file(principal: TaskPrincipal, diff: DiffReference, index: int) -> Iterator[tuple[Comparison, FileChange]]:
    """A file is identified by its `index` in the whole diff, because a path need not be valid UTF-8."""
    with _restore_comparisons(principal, diff) as restored_comparisons:
        offset = index
        for comparison in restored_comparisons:
            if offset < len(changes := file_changes.list_file_changes(comparison)):
                yield comparison, changes[offset]
                return
            offset -= len(changes)
    raise NotFound(f"The diff has no file with the index {index}.")


def _build_fingerprint(comparison: Comparison, change: FileChange) -> str:
    return hash_text(ascii((comparison.checkout.repository_id.hex, *change)))


def list_files(principal: TaskPrincipal, diff: DiffReference) -> list[RepositoryChanges]:
    with _restore_comparisons(principal, diff) as restored_comparisons:
        marks = ViewedFile.objects.filter(task=diff.task_id, user=principal.actor.user)
        fingerprints, repositories = set(marks.values_list("fingerprint", flat=True)), []
        for comparison in restored_comparisons:
            checkout, changes = comparison.checkout, file_changes.list_file_changes(comparison)
            viewed_paths = {
                change.path
                for change in changes
                if fingerprints and _build_fingerprint(comparison, change) in fingerprints
            }
            generated_paths = file_changes.find_generated_paths(comparison)
            repositories.append(
                RepositoryChanges(checkout.repository_id, checkout.subdirectory, changes, generated_paths, viewed_paths)
            )
        return repositories


def count_lines(principal: TaskPrincipal, diff: DiffReference) -> list[LineCounts]:
    with _restore_comparisons(principal, diff) as restored_comparisons:
        return [
            counts for comparison in restored_comparisons for counts in file_changes.count_changed_lines(comparison)
        ]


def read_page(principal: TaskPrincipal, diff: DiffReference, index: int, page_index: int) -> PatchPage:
    with _select_file(principal, diff, index) as (comparison, change):
        return file_patches.read_patch_page(comparison, change, page_index)


def read_context(principal: TaskPrincipal, diff: DiffReference, index: int, first_line: int, count: int) -> list[str]:
    with _select_file(principal, diff, index) as (comparison, change):
        return file_patches.read_new_lines(comparison, change, first_line, count)


def read_file(principal: TaskPrincipal, diff: DiffReference, index: int, *, is_old: bool) -> tuple[str, bytes]:
    """The path and the content of one version."""
    with _select_file(principal, diff, index) as (comparison, change):
        path, object_id = (change.old_path, change.old_object) if is_old else (change.path, change.new_object)
        if not object_id:
            raise NotFound("The file does not exist on that side of the diff.")
        content = file_patches.read_blob(comparison, object_id, file_patches.MAX_FILE_BYTES)
    if len(content) > file_patches.MAX_FILE_BYTES:
        raise Conflict(f"The file is larger than {file_patches.MAX_FILE_BYTES // 2**20} MiB. Open it in a checkout.")
    return sanitize_text(path), content


def set_viewed(principal: TaskPrincipal, diff: DiffReference, index: int, *, is_viewed: bool) -> None:
    with _select_file(principal, diff, index) as (comparison, change):
        fingerprint = _build_fingerprint(comparison, change)
    fields: dict[str, Any] = {"task_id": diff.task_id, "user": principal.actor.user, "fingerprint": fingerprint}
    with permissions.lock_task_for_update(principal, diff.task_id):  # The task may be deleted concurrently.
        if is_viewed:
            ViewedFile.objects.get_or_create(**fields)
        else:
            ViewedFile.objects.filter(**fields).delete()
