"""A fake runner: it makes the runner's calls to `tasks.lifecycle.dispatch`, and starts no process."""

from tasks import lifecycle
from tasks.actor import Actor
from tasks.lifecycle.dispatch import claims, run_reports
from tasks.lifecycle.dispatch.heartbeat import renew_heartbeat
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.models import Task
from tasks.queries.wait_reasons import get_wait_reasons


class Turn:
    """A started prompt run. `prompt` is the text that its agent receives, and `actor` is that agent."""

    def __init__(self, claim, *, lists_tools=True):
        self.claim, self.task_id = claim, claim.task_id
        self.actor = Actor.for_session(claim.session_id, claim.task_id, claim.token_hash)
        self.prompt = run_reports.begin_turn(
            claim.task_id,
            claim.run_id,
            acp_session_id="c",
            resumed=bool(claim.acp_session_id),
            name="test",
            version="1",
        )
        if lists_tools:
            lifecycle.mark_tools_listed(claim.session_id)

    def signal(self, summary="Done.", **fields):
        return lifecycle.signal_step(self.task_id, self.actor, summary=summary, **fields)

    def end(self, outcome=RunOutcome.FINISHED, **fields):
        result = RunResult(outcome=outcome, keeps_process=outcome == RunOutcome.FINISHED, **fields)
        run_reports.finish_run(self.task_id, self.claim.run_id, result)
        return self

    def finish(self, summary="Done.", **fields):
        self.signal(summary, **fields)
        return self.end()


def claim_run():
    """Claim the next run of any kind. Return None if no run is ready."""
    renew_heartbeat()
    return claims.claim_next_run(())


def claim_next_turn(task=None, **options):
    """Claim and start the next run. Assert that it is a turn, and that it belongs to `task` if that is given."""
    claim = claim_run()
    assert isinstance(claim, claims.TurnClaim), f"expected a TurnClaim, got {claim}"
    assert task is None or claim.task_id == task.id, f"expected a turn of task {task.id}, got one of {claim.task_id}"
    return Turn(claim, **options)


def reload_task(task):
    return Task.objects.get(id=task.id)


def get_step_name(task):
    return reload_task(task).workflow_step.name


def get_wait_reason(task):
    renew_heartbeat()
    return get_wait_reasons([vars(reload_task(task))]).get(task.id)


def list_events(task, kind):
    return list(reload_task(task).events.filter(kind=kind))
