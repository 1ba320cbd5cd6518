"""The wait reason of a run that is ready or running."""

from datetime import timedelta

from tasks.models import Run
from tasks.queries.wait_context import RunRow, WaitContext
from tasks.queries.wait_types import WaitReason

MAX_UNREPORTED_DELAY = timedelta(hours=1)
_RUNNING_REASONS: dict[str, WaitReason] = {
    Run.Kind.PROMPT: WaitReason("agent", "The agent is working."),
    Run.Kind.REVIEW: WaitReason("reviewer", "It is being reviewed."),
    Run.Kind.PULL_REQUEST: WaitReason("pull_request", "Its pull request is being updated."),
    Run.Kind.CHECK: WaitReason("check", "Its checks are running."),
    Run.Kind.MERGE: WaitReason("merge", "Work is being merged in."),
    Run.Kind.LAND: WaitReason("merge", "It is being checked with its base branch, and merged."),
    Run.Kind.UPDATE: WaitReason("merge", "It is being updated from its base branch."),
    Run.Kind.PUSH: WaitReason("push", "Its branch is being pushed."),
    Run.Kind.RESTORE: WaitReason("setup", "Its files are being restored."),
    Run.Kind.SETUP: WaitReason("setup", "Its files are being set up."),
}


def get_running_reason(run: RunRow, context: WaitContext) -> WaitReason:
    if run.host not in context.live_hosts:
        return WaitReason("host", f"The host {run.host} is not answering.", True)
    if run.stalled_at:
        return WaitReason("stalled", f"{run.error} Wait, or cancel the turn.".lstrip(), True)
    return _RUNNING_REASONS[run.kind]


def get_ready_reason(run: RunRow, context: WaitContext) -> WaitReason:
    if run.host and run.host not in context.live_hosts:
        return WaitReason("host", f"Its files are on the host {run.host}, which is not answering.", True)
    if run.not_before > context.now:
        delay = max(run.not_before - context.now, timedelta(seconds=run.total_delay_seconds or 0))
        detail = f"It tries again at {run.not_before:%Y-%m-%d %H:%M:%S} UTC. {run.error}"
        needs_person = delay > MAX_UNREPORTED_DELAY or bool(run.needs_setup)
        return WaitReason("retry", detail.strip(), needs_person, until=run.not_before)
    if not context.live_hosts:
        return WaitReason("host", "No runner is up. Start `serve` without --no-agents, or `run_agents`.", True)
    return WaitReason("slot", "It waits for a free agent slot.")
