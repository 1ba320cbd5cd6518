"""A runner's reports on the runs that work on a task's files. Each carries the `WorktreeSpec` that git has captured."""

from uuid import UUID

from tasks.lifecycle.dispatch.fencing import lock_ending_run, lock_running_run
from tasks.lifecycle.rules import dependencies, merges, prompt_builder, rework, step_completion
from tasks.lifecycle.store.attempts import share_bases
from tasks.lifecycle.store.completion_signal import clear_signal
from tasks.lifecycle.store.loaders import find_task, get_matching_tasks, lock_task
from tasks.lifecycle.store.pull_requests import request_recheck
from tasks.lifecycle.store.revisions import record_work, save_checkout_states
from tasks.lifecycle.store.run_queue import end_run, enqueue_retry, hold_run, update_run
from tasks.lifecycle.store.sessions import get_live_session, revoke_session_token
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_revision, load_worktree, update_row, update_worktree
from tasks.models import ACTIVE_CHILD, Checkpoint, EventKind, Run, State, Task
from tasks.models.json_types import CheckResult
from tasks.unit_of_work import begin_unit_of_work
from tasks.worktree_spec import BaseConflict, WorkError, WorktreeSpec
from workflows.prompts import render_prompt_template


def record_preparation(task_id: UUID, run_id: UUID, worktree: WorktreeSpec) -> WorktreeSpec:
    """Record the base before any file exists, and the state of the files once they do. Return what was recorded."""
    assert worktree.id
    with lock_running_run(task_id, run_id) as (task, run):
        update_row(load_worktree(worktree.id), is_prepared=worktree.is_prepared)
        worktree = share_bases(task, worktree) if task.attempt_status else worktree
        if record_work(task, worktree, Checkpoint.Cause.EDIT, run_id) and run.kind == Run.Kind.PROMPT:
            update_run(run, payload={**run.payload, "has_changed_files": True})
    return worktree


def finish_checks(
    task_id: UUID,
    run_id: UUID,
    results: list[CheckResult],
    worktree: WorktreeSpec | None = None,
    error: WorkError | None = None,
) -> None:
    """`error` says why the work could not be committed. No check has run then."""
    with lock_ending_run(task_id, run_id) as (task, run):
        record_work(task, worktree, Checkpoint.Cause.EDIT, run.id)
        status = Run.Status.CANCELLED if run.stop else Run.Status.FAILED if error else Run.Status.DONE
        revision = worktree.revision if worktree else get_revision(task)
        end_run(task, run, status, result={"checks": results}, revision=revision, error=error.message if error else "")
        if run.stop or run.visit != task.visit:
            return
        for result in results:
            kind, verb = (EventKind.CHECK_PASSED, "passed") if result["passed"] else (EventKind.CHECK_FAILED, "failed")
            record_event(task, kind, f'The check "{result["name"]}" {verb}.', run_id=str(run.id), revision=revision)
        if not error:
            step_completion.apply_check_results(task, results)
        elif task.is_open and task.current_visit.is_turn_complete_due:
            rework.return_uncommittable_work(task, error)


def finish_merge(
    task_id: UUID,
    run_id: UUID,
    branch: str,
    conflicts: list[str],
    worktree: WorktreeSpec | None = None,
    source: WorktreeSpec | None = None,
) -> None:
    with lock_ending_run(task_id, run_id) as (task, run):
        _record_source(task, run, source)
        has_changed = record_work(task, worktree, Checkpoint.Cause.MERGE, run.id)
        end_run(
            task, run, Run.Status.DONE, result={"branch": branch, "conflicts": conflicts}, revision=get_revision(task)
        )
        merges.apply_merge_result(task, run, branch, conflicts)
        if has_changed and run.source_id and task.parent_id:  # If it is completed, its own parent needs this too.
            merges.deliver_completed_work(task)


def reject_merge_source(task_id: UUID, run_id: UUID, source: WorktreeSpec, error: WorkError | None) -> None:
    """Nothing was merged: the source's work cannot be committed, or without an `error` is not what was checked."""
    with lock_ending_run(task_id, run_id) as (task, run):
        owner = _record_source(task, run, source)
        if error and not (owner and rework.can_rework(owner)):
            end_run(task, run, Run.Status.FAILED, error=error.message)
            hold_run(
                task, enqueue_retry(task, run), f"The work in {source.path.name} cannot be committed. {error.message}"
            )
            return
        end_run(task, run, Run.Status.SUPERSEDED, error=error.message if error else "")
        if owner and owner.state == State.COMPLETED:
            if error:
                rework.return_uncommittable_work(owner, error)
            else:
                rework.reopen_changed_task(owner, "its files changed after it completed", is_work_done=True)
        if owner:
            dependencies.block_on_reopened_predecessor(task, owner)


def _record_source(task: Task, run: Run, source: WorktreeSpec | None) -> Task | None:
    """Return the task whose work the merge takes, unless it was deleted."""
    owner = find_task(run.source_id) or (task if source and source.id == task.worktree_id else None)
    if owner:
        record_work(owner, source, Checkpoint.Cause.EDIT)
    elif source:
        save_checkout_states(source)
    return owner


def finish_update(
    task_id: UUID, run_id: UUID, worktree: WorktreeSpec, conflicts: list[BaseConflict], error: WorkError | None
) -> None:
    with lock_ending_run(task_id, run_id) as (task, run):
        has_changed = record_work(task, worktree, Checkpoint.Cause.MERGE, run.id)
        message = error.message if error else " ".join(conflict.message for conflict in conflicts)
        end_run(task, run, Run.Status.FAILED if message else Run.Status.DONE, error=message, revision=worktree.revision)
        if not message:
            text = "Updated from its base." if has_changed else "It is already up to date with its base."
            record_event(task, EventKind.UPDATED_FROM_BASE, text, revision=worktree.revision)
        if conflicts:
            record_event(task, EventKind.MERGE_CONFLICT, f"The update from its base stopped. {message}")
        if not rework.can_rework(task):
            return
        if error:
            rework.return_uncommittable_work(task, error)
        elif conflicts:
            prompt = rework.render_base_conflicts(conflicts)
            rework.send_back(task, "the update from its base conflicted", prompt, leaves_step=True)
        elif has_changed:
            task.notes.append(render_prompt_template("updated_from_base"))
            rework.reopen_changed_task(task, "it was updated from its base", is_work_done=True)
            request_recheck(task)


def record_undo_checkpoint(task_id: UUID, run_id: UUID, worktree: WorktreeSpec) -> None:
    with lock_running_run(task_id, run_id) as (task, run):
        record_work(task, worktree, Checkpoint.Cause.BEFORE_RESTORE, run.id)
        update_run(run, payload={**run.payload, "has_undo_checkpoint": True})


def finish_restore(task_id: UUID, run_id: UUID, worktree: WorktreeSpec) -> None:
    with lock_ending_run(task_id, run_id) as (task, run):
        checkpoint = task.checkpoints.get(id=run.payload["checkpoint_id"])
        has_changed = record_work(task, worktree, Checkpoint.Cause.RESTORE, run.id)
        end_run(task, run, Run.Status.DONE, revision=worktree.revision)
        text = f"{run.author} restored its files to the checkpoint of {checkpoint.created_at:%Y-%m-%d %H:%M:%S} UTC."
        record_event(task, EventKind.RESTORED, text, checkpoint_id=str(checkpoint.id), revision=worktree.revision)
        if not has_changed:
            return
        task.notes.append(render_prompt_template("restored", checkpoint=checkpoint))
        clear_signal(task, "its files were restored")
        rework.reopen_changed_task(task, "its files were restored", is_work_done=False)
        # The restore may have removed these children's work, so it is merged again before the task completes.
        later_merges = task.runs.filter(kind=Run.Kind.MERGE, ended_at__gt=checkpoint.created_at).values("source_id")
        for child in get_matching_tasks(task.children.filter(ACTIVE_CHILD, id__in=later_merges)):
            merges.mark_unmerged(child, checkpoint.created_at)


def finish_setup(task_id: UUID, run_id: UUID, worktree: WorktreeSpec) -> None:
    with lock_ending_run(task_id, run_id) as (task, run):
        turn_id = run.payload.get("turn_id")
        cause, run_id = (Checkpoint.Cause.TURN, UUID(turn_id)) if turn_id else (Checkpoint.Cause.EDIT, run.id)
        has_changed = record_work(task, worktree, cause, run_id)
        end_run(task, run, Run.Status.DONE, revision=worktree.revision)
        if turn_id:
            update_run(task.runs.get(id=turn_id), revision=worktree.revision)
        if has_changed:
            rework.reopen_changed_task(task, "its files changed after it completed", is_work_done=not turn_id)
        if run.payload["reruns_script"]:
            record_event(task, EventKind.SETUP_FINISHED, "The setup script has run again.")
        elif not run.payload.get("is_optional"):
            task.notes += [render_prompt_template("repositories_changed"), prompt_builder.describe_files(task)]
            if (session := get_live_session(task)) and not session.is_attached:
                revoke_session_token(session)  # Its process may be in a directory that has moved.


def record_cleanup_progress(worktree: WorktreeSpec) -> bool:
    """Record the state of files that are about to be removed, and return whether a task still refers to them."""
    if owner := Task.objects.filter(worktree=worktree.id).order_by("depth").first():
        with lock_task(owner) as task:
            if record_work(task, worktree, Checkpoint.Cause.EDIT):
                rework.reopen_changed_task(task, "its files changed after it completed", is_work_done=True)
    else:
        with begin_unit_of_work():
            save_checkout_states(worktree)
    return owner is not None


def finish_cleanup(worktree_id: UUID, *, is_removed: bool, had_task: bool = False, error: str = "") -> None:
    """If the last task was deleted during the cleanup, the worktree is released again, to remove its git directory."""
    with begin_unit_of_work() as unit:
        update_worktree(worktree_id, released_at=None, **({"is_prepared": False} if is_removed else {}))
        if had_task and not Task.objects.filter(worktree=worktree_id).exists():
            unit.pending.worktree_ids_to_release.add(worktree_id)
    if error and (owner := Task.objects.filter(worktree=worktree_id).first()):
        with lock_task(owner) as task:
            record_event(task, EventKind.CLEANUP_SKIPPED, f"Its directory was kept: {error}")
