"""Recording what git has found in a task's files: each checkout's state, the revision, and checkpoints."""

from dataclasses import asdict
from uuid import UUID

from kandev.core.text import sanitize_text
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_checkouts, load_worktree, load_worktree_spec, update_row
from tasks.models import Checkout, Checkpoint, EventKind, Task
from tasks.models.json_types import CheckpointCommits
from tasks.unit_of_work import mark_dirty
from tasks.worktree_spec import CheckoutSpec, WorktreeSpec

MAX_SKIPPED_PATHS = 50


def save_checkout_states(spec: WorktreeSpec) -> bool:
    """Return whether the revision has changed from an earlier one."""
    assert spec.id
    worktree = load_worktree(spec.id)
    for row in get_checkouts(worktree):
        if checkout := spec.find_checkout(row.repository_id):
            _save_state(row, checkout)
    previous_revision = worktree.revision
    update_row(worktree, revision=load_worktree_spec(spec.id).revision or previous_revision)
    if worktree.revision != previous_revision:
        update_row(worktree, merge_error="")
    return previous_revision not in ("", worktree.revision)


def _save_state(row: Checkout, checkout: CheckoutSpec) -> None:
    skipped_paths = [sanitize_text(path) for path in checkout.state.skipped_paths[:MAX_SKIPPED_PATHS]]
    # `checkout` was loaded when its run began. A merge, or a change of the base, may have been recorded since.
    landed_commit = "" if checkout.state.is_landing_undone else row.state.get("landed_commit", "")
    state = asdict(checkout.state) | {
        "skipped_paths": skipped_paths,
        "landed_commit": landed_commit,
        "is_landing_undone": False,
    }
    if list(checkout.base_candidates) != row.base_candidates:
        state |= {"base_ref": "", "is_on_base": False}
    is_same_content = state["tree"] == row.state.get("tree")
    update_row(row, state=state, merge_failure=row.merge_failure if is_same_content else "")


def mark_landed(row: Checkout, head_commit: str) -> None:
    update_row(row, state={**row.state, "landed_commit": head_commit}, merge_failure="")


def record_work(task: Task, spec: WorktreeSpec | None, cause: Checkpoint.Cause, run_id: UUID | None = None) -> bool:
    """Save what a run has captured, and return whether the revision has changed.

    A turn and a restore always get a checkpoint. Any other cause gets one only if the revision has changed.
    """
    if not spec or not spec.id or not spec.checkouts:
        return False
    has_changed = save_checkout_states(spec)
    for checkout in spec.checkouts:
        for notice in checkout.notices:
            record_event(task, EventKind.GIT_NOTICE, sanitize_text(notice), repository_id=str(checkout.repository_id))
    if spec.revision and (has_changed or cause not in (Checkpoint.Cause.EDIT, Checkpoint.Cause.MERGE)):
        _insert_checkpoint(task, spec, cause, run_id)
    mark_dirty(task)
    return has_changed


def _insert_checkpoint(task: Task, spec: WorktreeSpec, cause: Checkpoint.Cause, run_id: UUID | None) -> None:
    assert spec.id
    commits = {
        str(checkout.id): CheckpointCommits(
            base=checkout.state.base_commit, head=checkout.state.head_commit, snapshot=checkout.state.snapshot_commit
        )
        for checkout in spec.checkouts
    }
    skipped_paths = [
        sanitize_text(checkout.qualify_path(path))
        for checkout in spec.checkouts
        for path in checkout.state.skipped_paths
    ]
    Checkpoint.objects.create(
        task_id=task.id,
        worktree_id=spec.id,
        run_id=run_id,
        cause=cause,
        revision=spec.revision,
        commits=commits,
        skipped_paths=skipped_paths[:MAX_SKIPPED_PATHS],
    )
