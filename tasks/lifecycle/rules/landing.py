"""Landing a task's work on its base: what may be queued, and what follows from the result.

`runner.handlers.land` does the work: it merges the base with the task's commits, checks that, and moves the base.
"""

from uuid import UUID

from kandev.core.text import format_count
from tasks.lifecycle.rules import rework, transitions
from tasks.lifecycle.store.children import has_open_children
from tasks.lifecycle.store.loaders import get_definition, get_step
from tasks.lifecycle.store.merge_queue import get_blocking_children, get_repository_ids_for_parent
from tasks.lifecycle.store.repositories import describe_undefined_check, get_required_check_names
from tasks.lifecycle.store.run_queue import enqueue_run, get_open_runs, has_active_runs
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_checkouts, get_git_worktree, update_row
from tasks.models import EventKind, Run, Task, Worktree
from tasks.models.json_types import MergeRequest
from tasks.queries.worktrees import get_checkout_state
from workflows.engine.actions import Trigger


def get_landing_repository_ids(task: Task) -> set[UUID]:
    worktree = None if task.shares_parent_worktree else get_git_worktree(task)
    repository_ids = {checkout.repository_id for checkout in get_checkouts(worktree)} if worktree else set()
    return repository_ids - get_repository_ids_for_parent(task)


def find_objection(task: Task, revision: str) -> str:
    """Why `revision` may land only by force; empty if there is no reason."""
    if task.is_open and get_step(task).quorums:
        return f'It is on "{get_step(task).name}", which waits for the decisions of its participants.'
    if has_open_children(task.id):
        return "One of its subtasks is still open, so its work is incomplete."
    if children := get_blocking_children(task):
        subtasks = format_count(len(children), "subtask")
        return f'The work of {subtasks} is not merged into it, such as "{children[0].title}".'
    last_check = task.runs.filter(kind=Run.Kind.CHECK, status=Run.Status.DONE, revision=revision).last()
    for result in last_check.result.get("checks", ()) if last_check else ():
        if not result["passed"]:
            return f'The check "{result["name"]}" failed on this revision.'
    return describe_undefined_check(task, get_required_check_names(task))


def enqueue_landing(
    task: Task, revision: str, *, strategy: str, is_forced: bool = False, requested_by: str = ""
) -> Run:
    """`requested_by` names the user. It is empty if the workflow's `merge_to_base` has asked."""
    worktree = get_git_worktree(task)
    assert worktree
    repository_ids = get_landing_repository_ids(task)
    checkouts = [checkout for checkout in get_checkouts(worktree) if checkout.repository_id in repository_ids]
    for checkout in checkouts:
        update_row(checkout, merge_failure="")
    update_row(worktree, merge_error="", merge_request=None)
    task.current_visit.stop_reason = ""
    queues = [
        f"{worktree.host} {checkout.repository_id} {get_checkout_state(checkout).base_ref}" for checkout in checkouts
    ]
    text = "Queued for merging by force, without its checks." if is_forced else "Queued for merging."
    record_event(task, EventKind.MERGE_QUEUED, text, revision=revision, is_forced=is_forced)
    payload = {"strategy": strategy, "is_forced": is_forced, "queues": queues}
    return enqueue_run(task, kind=Run.Kind.LAND, revision=revision, author=requested_by, payload=payload)


def start_due_landing(task: Task) -> None:
    """Queue the landing that `merge_to_base` or a user's earlier request asks for, once the task is idle."""
    if not task.worktree_id and task.current_visit.merge_strategy is None:
        return
    if has_active_runs(task) or task.limit_kind or task.is_withheld or not rework.can_rework(task):
        return
    if (strategy := task.current_visit.merge_strategy) is not None:
        task.current_visit.merge_strategy = None
        _start_workflow_landing(task, strategy)
    elif (worktree := get_git_worktree(task)) and (request := worktree.merge_request) and request["is_reworked"]:
        _resume_user_request(task, worktree, request)


def _start_workflow_landing(task: Task, strategy: str) -> None:
    worktree = get_git_worktree(task)
    if not worktree or not get_landing_repository_ids(task):  # Its parent takes its files, if it has any.
        handle_success(task, is_user_request=False)
    elif worktree.approved_revision not in ("", worktree.revision):
        handle_failure(task, "Its files have changed since they were approved. Review them, then merge it.")
    elif objection := find_objection(task, worktree.revision):
        handle_failure(task, objection)
    else:
        enqueue_landing(task, worktree.revision, strategy=strategy)


def _resume_user_request(task: Task, worktree: Worktree, request: MergeRequest) -> None:
    """The reworked task goes back into the queue when it is as far along as it was, unless it must be approved anew."""
    if task.is_open:
        indexes, visit = get_definition(task).step_indexes, task.current_visit
        if visit.pending_move or indexes[task.workflow_step_id] < indexes.get(UUID(request["step_id"]), len(indexes)):
            return
    update_row(worktree, merge_request=None)
    needs_approval = task.is_open and get_step(task).requires_approval
    if needs_approval:
        record_event(
            task, EventKind.APPROVAL_REQUESTED, "Its agent has reworked it. Review the changes, then merge again."
        )
    elif get_landing_repository_ids(task) and not find_objection(task, worktree.revision):
        enqueue_landing(task, worktree.revision, strategy=request["strategy"], requested_by=request["requested_by"])


def mark_reworked(task: Task) -> None:
    """The task has completed a turn and passed its checks."""
    if (worktree := get_git_worktree(task)) and worktree.merge_request:
        update_row(worktree, merge_request={**worktree.merge_request, "is_reworked": True}, merge_error="")


def handle_success(task: Task, *, is_user_request: bool) -> None:
    """Fire `on_merged`. On a step that does not handle it, a user's merge completes the task."""
    if not task.is_open:
        return
    definition, final_step = get_definition(task), get_definition(task).steps[-1]
    may_complete = is_user_request and definition.completes_task(final_step) and final_step.allow_manual_move
    if get_step(task).get_actions(Trigger.MERGED):
        transitions.fire_trigger(task, Trigger.MERGED)
    elif may_complete and not get_open_runs(task) and not has_open_children(task.id):
        transitions.apply_move(task, transitions.build_move(definition, final_step, "its work is merged"))


def _has_failed_before(task: Task, run: Run | None) -> bool:
    """Whether the agent was sent the last landing's failure, and has changed no file for it."""
    if not run:
        return False
    previous_run = task.runs.filter(kind=Run.Kind.LAND, number__lt=run.number).last()
    if not previous_run or previous_run.revision != run.revision:
        return False
    return task.runs.filter(cause=Run.Cause.REWORK, number__range=(previous_run.number, run.number)).exists()


def handle_failure(task: Task, message: str, *, prompt: str = "", run: Run | None = None) -> None:
    """Fire `on_merge_failed`. If the step does not handle it, a non-empty `prompt` goes to the agent."""
    worktree = get_git_worktree(task)
    assert worktree
    update_row(worktree, merge_error=message)
    record_event(task, EventKind.MERGE_FAILED, f"Not merged. {message}")
    if not rework.can_rework(task):
        return
    step_id = task.workflow_step_id
    if task.is_open and get_step(task).get_actions(Trigger.MERGE_FAILED):
        decision = transitions.fire_trigger(task, Trigger.MERGE_FAILED, note=prompt or message)
        if not decision.target:
            task.notes.append(prompt or message)
    elif prompt and not _has_failed_before(task, run):
        rework.send_back(task, "its work could not be merged", prompt, leaves_step=True)
    else:
        return
    if run and run.author:
        request = MergeRequest(
            strategy=run.payload["strategy"], step_id=str(step_id), requested_by=run.author, is_reworked=False
        )
        update_row(worktree, merge_request=request)
