"""Acting on the stored state of a task's pull requests.

Every effect is derived from rows when the task is idle, and is guarded by `claim_key`. So it happens once, however
often and in whatever order the host's state is read.
"""

from django.utils import timezone

from tasks.lifecycle.rules import landing, pull_request_feedback, pull_request_outcomes, rework, transitions
from tasks.lifecycle.store.completion_signal import clear_signal, get_signal
from tasks.lifecycle.store.loaders import get_definition, get_step
from tasks.lifecycle.store.pending_triggers import request_trigger
from tasks.lifecycle.store.pull_requests import (
    PullRequestOperation,
    claim_key,
    enqueue_operation,
    get_current_pull_requests,
    get_open_pull_requests,
    release_keys,
)
from tasks.lifecycle.store.questions import get_blocking_question
from tasks.lifecycle.store.run_queue import has_active_runs
from tasks.lifecycle.store.worktrees import (
    get_checkouts,
    get_git_worktree,
    get_revision,
    update_row,
)
from tasks.models import Checkout, PullRequest, State, Task
from tasks.queries.checkout_rows import is_push_behind
from tasks.queries.pull_requests import describe_base_mismatch, find_blocker, has_reached_step
from tasks.queries.worktrees import get_checkout_state
from tasks.unit_of_work import mark_dirty
from workflows.engine.triggers import Trigger


def advance_pull_requests(task: Task) -> None:
    if not task.has_pull_requests:
        return
    pull_request_outcomes.resume_finish(task)
    if not (pull_requests := get_open_pull_requests(task)) or not _is_idle(task, pull_requests):
        return
    if _recheck_changed_work(task, pull_requests) or _synchronize_branches(task, pull_requests):
        return
    if not pull_request_feedback.deliver_feedback(task, pull_requests) and _is_ready(task, pull_requests):
        _handle_ready(task, pull_requests)


def _is_idle(task: Task, pull_requests: list[PullRequest]) -> bool:
    """Whether the task's work is complete, and has come back as far as the step that asked for the pull requests."""
    visit, definition = task.current_visit, get_definition(task)
    if not rework.can_rework(task) or task.limit_kind or has_active_runs(task) or get_blocking_question(task):
        return False
    if visit.is_turn_complete_due or visit.pending_triggers or (task.is_open and visit.pending_entry):
        return False
    if not task.is_open:
        return True
    awaits_signal = visit.is_prompted and definition.requires_signal(get_step(task)) and not get_signal(task)
    return not awaits_signal and all(has_reached_step(row, definition, task.workflow_step_id) for row in pull_requests)


def find_checkout(task: Task, pull_request: PullRequest) -> Checkout | None:
    worktree = get_git_worktree(task)
    checkouts = get_checkouts(worktree) if worktree else ()
    return next((row for row in checkouts if row.repository_id == pull_request.repository_id), None)


def is_head_current(task: Task, pull_request: PullRequest) -> bool:
    """Whether the host's state is about the task's files as they are."""
    if not (checkout := find_checkout(task, pull_request)):
        return False
    return pull_request.head_commit == checkout.state["head_commit"] and not checkout.state["is_dirty"]


def describe_divergence(task: Task, pull_request: PullRequest) -> str:
    """Empty if merging `pull_request` would land the task's current work on the task's base."""
    if not (checkout := find_checkout(task, pull_request)) or not is_head_current(task, pull_request):
        return f"The head of {pull_request} is not the task's current work. Push it, then merge."
    mismatch = describe_base_mismatch(pull_request, checkout)
    return mismatch and f"{pull_request} {mismatch}"


def _recheck_changed_work(task: Task, pull_requests: list[PullRequest]) -> bool:
    """Files that changed outside a turn pass the checks and approvals again before a push or a merge."""
    revision, reason = get_revision(task), "its files changed outside a turn"
    requesting_rows = [row for row in pull_requests if release_keys(row, f"recheck:{revision}")]
    if not task.is_open or all(row.checked_revision == revision for row in requesting_rows):
        return False
    clear_signal(task, reason)
    task.current_visit.pending_move = None  # It was decided for the earlier files.
    transitions.reopen_task(task, reason)
    task.state, task.current_visit.is_turn_complete_due = State.REVIEW, not task.current_visit.pending_move
    mark_dirty(task)
    return True


def _synchronize_branches(task: Task, pull_requests: list[PullRequest]) -> bool:
    """Queue a push or a fetch if one is due. Return whether a pull request differs from the task's work."""
    revision = get_revision(task)
    for pull_request in pull_requests:
        if not (checkout := find_checkout(task, pull_request)):
            continue
        if pull_request.checked_revision == revision and _claim_push(pull_request, checkout):
            enqueue_operation(task, PullRequestOperation.PUSH, revision=revision)
            return True
        if _claim_fetch(pull_request, checkout):
            enqueue_operation(task, PullRequestOperation.FETCH)
            return True
    return any(describe_divergence(task, row) for row in pull_requests)


def _claim_push(pull_request: PullRequest, checkout: Checkout) -> bool:
    state, has_replies = checkout.state, pull_request.has_unsent_replies
    is_behind = not checkout.pushed_commit or is_push_behind(checkout.pushed_commit, state)
    key = f"push:{state['head_commit']}:{state['tree']}:{checkout.pushed_commit}"
    update_row(pull_request, has_unsent_replies=False)  # If this push is stopped or fails, the next one posts them.
    return (is_behind and claim_key(pull_request, key)) or has_replies


def _claim_fetch(pull_request: PullRequest, checkout: Checkout) -> bool:
    """A fetch takes in others' commits, and gets the base's tip for a prompt."""
    causes = {
        "head": pull_request.head_commit != checkout.pushed_commit,
        "conflict": pull_request.has_conflict,
        "fixed-base": pull_request_feedback.has_fixed_base_failure(pull_request),
    }
    names = [name for name, applies in causes.items() if applies]
    return bool(pull_request.fingerprint and names) and claim_key(pull_request, f"fetch:{':'.join(names)}")


def _is_ready(task: Task, pull_requests: list[PullRequest]) -> bool:
    now, revision = timezone.now(), get_revision(task)
    is_one_closed = any(row.state == PullRequest.State.CLOSED for row in get_current_pull_requests(task))
    return not is_one_closed and all(
        row.checked_revision == revision and not find_blocker(row, now) for row in pull_requests
    )


def _handle_ready(task: Task, pull_requests: list[PullRequest]) -> None:
    """`on_pr_ready` fires once for each visit and head. A refused merge is repeated when the host reports a change."""
    heads = ":".join(row.head_commit for row in pull_requests)
    has_trigger = task.is_open and get_step(task).get_actions(Trigger.PR_READY)
    if has_trigger and claim_key(pull_requests[0], f"ready:{task.visit}:{heads}"):
        request_trigger(task, Trigger.PR_READY)
    elif not _is_merge_requested(task, pull_requests):
        return
    elif objection := _find_merge_objection(task):
        update_row(pull_requests[0], merge_error=objection)
    elif claim_key(pull_requests[0], f"merge:{task.visit}"):
        fingerprints = {str(row.id): row.fingerprint for row in pull_requests}
        update_row(pull_requests[0], merge_error="")
        enqueue_operation(task, PullRequestOperation.MERGE, revision=get_revision(task), fingerprints=fingerprints)


def _is_merge_requested(task: Task, pull_requests: list[PullRequest]) -> bool:
    return task.current_visit.merges_pull_requests or all(row.auto_merge_enabled for row in pull_requests)


def may_merge_automatically(task: Task, fingerprints: dict[str, str]) -> bool:
    """Whether a merge that was queued for the hosts' state `fingerprints`, by row id, is still due."""
    rows = get_open_pull_requests(task)
    is_unchanged = all(row.fingerprint == fingerprints.get(str(row.id)) for row in rows)
    is_due = _is_merge_requested(task, rows) and rework.can_rework(task) and not task.limit_kind
    return is_unchanged and is_due and _is_ready(task, rows) and not _find_merge_objection(task)


def _find_merge_objection(task: Task) -> str:
    """Why the workflow may not merge. `waiting_on` shows it, and a user may still merge."""
    worktree, move = get_git_worktree(task), task.current_visit.pending_move
    assert worktree
    if task.is_withheld:
        return "The task is an attempt that has not been kept."
    if move and move["ends_turn"]:
        return "The task's move waits for approval."
    if worktree.approved_revision not in ("", worktree.revision):
        return "The task's files have changed since they were approved. Review them, and merge it yourself."
    covered_ids = {row.repository_id for row in get_current_pull_requests(task) if row.is_own}
    uncovered_ids = landing.get_landing_repository_ids(task) - covered_ids
    for checkout in get_checkouts(worktree):
        if checkout.repository_id in uncovered_ids and get_checkout_state(checkout).has_unmerged_work:
            return f"The task's work in {checkout.subdirectory} has no pull request. Open one."
    return landing.find_objection(task, worktree.revision)
