"""The diff viewer's choice of scopes, and the JSON that static/board/diff/ renders."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from django.contrib.auth.models import User

from kandev.core.text import sanitize_text, truncate_text
from tasks.board.presenters.checkpoints import CAUSE_LABELS, annotate_checkpoints
from tasks.models import Checkpoint, Task
from tasks.services.branches import DiffScope
from tasks.services.diff_viewer import PatchPage, RepositoryChanges

IMAGE_TYPES = {
    **{f".{name}": f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "avif", "bmp")},
    ".jpg": "image/jpeg",
    ".ico": "image/x-icon",
    ".svg": "image/svg+xml",
}
MAX_CHECKPOINT_OPTIONS = 50
MAX_OPTION_LENGTH = 60


@dataclass(frozen=True)
class ScopeOption:
    label: str
    scope: DiffScope
    is_disabled: bool = False

    @property
    def query(self) -> str:
        if self.scope.checkpoint_id:
            return urlencode({"checkpoint_id": self.scope.checkpoint_id})
        return "since_review=true" if self.scope.since_review else ""


def list_scope_options(task: Task, user: User | None, scope: DiffScope) -> list[ScopeOption]:
    checkpoints = annotate_checkpoints(task, task.checkpoints.order_by("-seq"))
    listed_checkpoints = list(checkpoints[:MAX_CHECKPOINT_OPTIONS])
    if scope.checkpoint_id and all(checkpoint.id != scope.checkpoint_id for checkpoint in listed_checkpoints):
        listed_checkpoints += checkpoints.filter(id=scope.checkpoint_id)
    has_review = task.reviews.filter(user=user).exclude(revision="").exists()
    return [
        ScopeOption("All changes", DiffScope()),
        ScopeOption("Since my last review", DiffScope(since_review=True), is_disabled=not has_review),
        *(ScopeOption(_format_label(checkpoint), DiffScope(checkpoint.id)) for checkpoint in listed_checkpoints),
    ]


def _format_label(checkpoint: Checkpoint) -> str:
    label, values = CAUSE_LABELS[checkpoint.cause], vars(checkpoint)
    if checkpoint.cause == Checkpoint.Cause.TURN:
        label = f"{label} (run #{values['run_number']})" if values["run_number"] else label
        label = f"{label}: {values['excerpt']}" if values["excerpt"] else label
    elif checkpoint.cause == Checkpoint.Cause.MERGE and values["source_title"]:
        label = f"{label}: {values['source_title']}"
    return truncate_text(label, MAX_OPTION_LENGTH)


def serialize_repository(repository: RepositoryChanges) -> dict[str, Any]:
    """Each file is an array, which halves the size for thousands of them."""
    files = [
        (
            sanitize_text(change.path),
            sanitize_text(change.old_path) if change.status == "renamed" else None,
            change.status,
            change.old_mode,
            change.new_mode,
            change.path in repository.generated_paths,
            change.path in repository.viewed_paths,
        )
        for change in repository.changes
    ]
    return {"id": repository.repository_id, "subdirectory": repository.subdirectory, "files": files}


def serialize_page(page: PatchPage) -> dict[str, Any]:
    extents = page.extents and [(extent.old_line, extent.new_line, extent.row_count) for extent in page.extents]
    return vars(page) | {"rows": list(map(tuple, page.rows)), "extents": extents}
