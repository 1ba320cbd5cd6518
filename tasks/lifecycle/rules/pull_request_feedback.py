"""Giving a task's agent what its pull requests ask of it: once, in one prompt, and after their checks have settled."""

from dataclasses import dataclass, field

from kandev.core.text import truncate_text
from tasks.lifecycle.rules import limits, rework
from tasks.lifecycle.store.loaders import get_step
from tasks.lifecycle.store.pending_triggers import request_trigger
from tasks.lifecycle.store.pull_requests import claim_key
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_checkouts, get_git_worktree, update_row
from tasks.models import EventKind, LimitKind, PullRequest, Task
from tasks.models.pull_request import PullRequestCheck
from workflows.engine.triggers import Trigger
from workflows.prompts import MAX_RESULTS_LENGTH, quote_text, render_prompt_template

MAX_FIX_ROUNDS = 10


@dataclass
class _Feedback:
    texts: list[str] = field(default_factory=list)
    triggers: dict[Trigger, None] = field(default_factory=dict)  # An ordered set.
    pull_requests: list[PullRequest] = field(default_factory=list)


def deliver_feedback(task: Task, pull_requests: list[PullRequest]) -> bool:
    """Return whether there was any. The step's own trigger actions take precedence over `auto_fix_enabled`."""
    # A host may run no check on a head that conflicts, and resolving the conflict replaces that head anyway.
    if not all(row.has_settled_checks or row.has_conflict for row in pull_requests):
        return False
    feedback = _Feedback()
    for pull_request in pull_requests:
        _collect_feedback(task, pull_request, feedback)
    if not feedback.pull_requests:
        return False
    prompt, step = render_prompt_template("pull_request_feedback", texts=feedback.texts), get_step(task)
    triggers = [trigger for trigger in feedback.triggers if task.is_open and step.get_actions(trigger)]
    is_routed = any(step.prompts_own_agent(trigger) or any(step.get_moves(trigger)) for trigger in triggers)
    if not is_routed and any(row.auto_fix_enabled for row in feedback.pull_requests):
        for trigger in triggers:
            request_trigger(task, trigger)
        rework.send_back(task, "its pull request needs a fix", prompt, leaves_step=True)
    elif triggers:
        for trigger in triggers:
            request_trigger(task, trigger, prompt)
    else:
        return False
    _count_round(task, feedback.pull_requests)
    return True


def _collect_feedback(task: Task, pull_request: PullRequest, feedback: _Feedback) -> None:
    """A fact that neither the step nor auto-fix takes stays unclaimed, so that enabling auto-fix delivers it."""

    def is_requested(trigger: Trigger) -> bool:
        return pull_request.auto_fix_enabled or (task.is_open and bool(get_step(task).get_actions(trigger)))

    checks = _claim_failed_checks(pull_request) if is_requested(Trigger.PR_CHECKS_FAILED) else []
    has_comments, reviewer_names = False, []
    if is_requested(Trigger.PR_CHANGES_REQUESTED):
        requests = (review for review in pull_request.reviews if review["state"] == "changes_requested")
        reviewer_names = [review["author"] for review in requests if claim_key(pull_request, f"review:{review['id']}")]
        has_comments = pull_request.has_new_comments and _has_undelivered_comments(task, pull_request)
        update_row(pull_request, has_new_comments=False)
    has_conflict = bool(pull_request.has_conflict and pull_request.auto_fix_enabled and pull_request.base_tip)
    has_conflict = has_conflict and claim_key(pull_request, f"conflict:{pull_request.head_commit}")
    if not (checks or has_comments or reviewer_names or has_conflict):
        return
    if checks:
        feedback.triggers[Trigger.PR_CHECKS_FAILED] = None
    if has_comments or reviewer_names:
        feedback.triggers[Trigger.PR_CHANGES_REQUESTED] = None
    text = render_prompt_template(
        "pull_request_feedback_item",
        pull_request=pull_request,
        subdirectory=_get_subdirectory(task, pull_request),
        checks=[_quote_check(pull_request, check, MAX_RESULTS_LENGTH // max(len(checks), 4)) for check in checks],
        is_base_fixed=checks and pull_request.base_tip and has_fixed_base_failure(pull_request),
        reviewer_names=quote_text(", ".join(reviewer_names)),
        has_comments=has_comments,
        has_conflict=has_conflict,
    )
    feedback.texts.append(text)
    feedback.pull_requests.append(pull_request)


def _claim_failed_checks(pull_request: PullRequest) -> list[PullRequestCheck]:
    """By name, not by id: a rerun that fails on the same head is the same failure."""
    checks = [check for check in pull_request.failed_checks if not check["fails_on_base"]]
    names = dict.fromkeys(check["name"] for check in checks)
    new_names = {name for name in names if claim_key(pull_request, f"check:{pull_request.head_commit}:{name}")}
    return [check for check in checks if check["name"] in new_names]


def _quote_check(pull_request: PullRequest, check: PullRequestCheck, max_log_length: int) -> tuple[str, str]:
    title = truncate_text(f"{check['name']}: {check['description']}".rstrip(": "), 300)
    return quote_text(title), quote_text(pull_request.failure_logs.get(check["id"], "")[-max_log_length:])


def record_base_failures(pull_request: PullRequest) -> None:
    for check in pull_request.failed_checks:
        if check["fails_on_base"]:
            claim_key(pull_request, f"base-failure:{check['name']}")


def has_fixed_base_failure(pull_request: PullRequest) -> bool:
    """Whether the head fails a check that has also failed on the base, and passes there now."""
    names = (check["name"] for check in pull_request.failed_checks if not check["fails_on_base"])
    return any(f"base-failure:{name}" in pull_request.handled_keys for name in names)


def _has_undelivered_comments(task: Task, pull_request: PullRequest) -> bool:
    """Another prompt may have carried them already."""
    comments = task.comments.filter(external_id__startswith=pull_request.comment_id_prefix)
    return comments.filter(received_at=None, resolved_at=None, parent__resolved_at=None).exists()


def _get_subdirectory(task: Task, pull_request: PullRequest) -> str:
    worktree = get_git_worktree(task)
    checkouts = get_checkouts(worktree) if worktree else ()
    return next((row.subdirectory for row in checkouts if row.repository_id == pull_request.repository_id), "")


def _count_round(task: Task, pull_requests: list[PullRequest]) -> None:
    """The round after the last one stays queued behind a brake. Releasing that starts a new count."""
    round_number = max(row.fix_round_count for row in pull_requests) + 1
    names = ", ".join(map(str, pull_requests))
    record_event(task, EventKind.PULL_REQUEST_FEEDBACK, f"Feedback from {names}, round {round_number}.")
    if round_number > MAX_FIX_ROUNDS:
        round_number = 1
        if not task.limit_kind:
            reason = f"Its agent has had {MAX_FIX_ROUNDS} rounds of feedback from {names}, and there is more."
            limits.apply_brake(task, LimitKind.FIX_ROUNDS, reason)
    for pull_request in pull_requests:
        update_row(pull_request, fix_round_count=round_number)
