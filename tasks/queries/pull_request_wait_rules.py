"""The wait reason of a task that has pull requests."""

from tasks.models import PullRequest, State
from tasks.queries.pull_requests import PullRequestCause, describe_wait, has_reached_step
from tasks.queries.wait_context import TaskRow, WaitContext
from tasks.queries.wait_types import PullRequestWaitReason, WaitReason


def find_pull_request_reason(row: TaskRow, context: WaitContext) -> WaitReason | None:
    if not row["has_pull_requests"]:
        return None
    definition, worktree = context.definitions[row["workflow_id"]], context.worktrees.get(row["worktree_id"])
    reasons = []
    for pull_request in context.pull_requests.get(row["id"], ()):
        if pull_request.is_open and pull_request.host not in context.live_hosts:
            return WaitReason(
                "host", f"The host {pull_request.host}, which reads {pull_request}, is not answering.", True
            )
        is_due = row["state"] == State.COMPLETED or has_reached_step(pull_request, definition, row["workflow_step_id"])
        if is_due and pull_request.state != PullRequest.State.MERGED:
            checkout = context.checkouts.get((row["worktree_id"], pull_request.repository_id))
            blocker = describe_wait(pull_request, checkout, worktree.revision if worktree else "", context.now)
            detail, url = f"{pull_request} {blocker.detail}", pull_request.url
            reasons.append(
                PullRequestWaitReason("pull_request", detail, blocker.needs_person, cause=blocker.cause, url=url)
            )
    # A merge takes all of them, so one that is ready must not hide what another waits for.
    reasons.sort(key=lambda reason: (reason.cause == PullRequestCause.MERGEABLE, not reason.needs_person))
    return next(iter(reasons), None)
