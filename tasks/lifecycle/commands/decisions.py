"""A participant's decision on the task's current revision."""

from uuid import UUID

from kandev.core.errors import Conflict, Forbidden
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import lock_task_for_actor
from tasks.lifecycle.rules import quorum, reviews
from tasks.lifecycle.store.decisions import insert_decision
from tasks.lifecycle.store.loaders import get_step
from tasks.lifecycle.store.run_queue import get_review_runs
from tasks.lifecycle.store.sessions import get_run_session
from tasks.lifecycle.store.worktrees import enqueue_capture, get_revision
from tasks.models import Run, StepDecision, Task
from workflows.engine.quorum import Seat, Verdict


def record_agent_decision(task: Task | UUID, actor: Actor, verdict: Verdict, reason: str) -> StepDecision:
    """Only a reviewer's own session has a review run, so the author's session can never decide."""
    with lock_task_for_actor(task, actor) as task:
        runs = (run for run in get_review_runs(task) if run.status == Run.Status.RUNNING and not run.stop)
        if not (run := next((run for run in runs if run.session_id == actor.session_id), None)):
            raise Forbidden("Only a reviewer of this step can decide, and only during its review.")
        if run.is_advisory:
            raise Conflict("Your review is advisory, so the step takes no decision from you. Publish your findings.")
        if not (seat := next((seat for seat in get_step(task).voting_seats if seat.key == run.payload["seat"]), None)):
            raise Conflict("You are no longer a participant of this step. End your turn.")
        session = get_run_session(run)
        return insert_decision(
            task, seat, run.author, verdict, reason, session_id=session.id, agent_profile_id=session.agent_profile_id
        )


def _get_user_seats(task: Task, actor: Actor) -> list[Seat]:
    return get_step(task).get_user_seats(actor.user.pk) if actor.user and actor.is_user and task.is_open else []


def capture_files_before_vote(task: Task | UUID, actor: Actor, current_revision: str) -> bool:
    """A decision is stored with the recorded revision. If the user votes and the files differ, have them captured."""
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        is_edited = bool(_get_user_seats(task, actor)) and current_revision not in ("", get_revision(task))
        if is_edited:
            enqueue_capture(task)
    return is_edited


def record_user_decision(task: Task, actor: Actor, verdict: Verdict, reason: str) -> bool:
    """Decide for each voting seat that the user has on the locked task's step. Return whether there is one."""
    if not (seats := _get_user_seats(task, actor)):
        return False
    reviews.discard_stale_reviews(task)
    for seat in seats:
        insert_decision(task, seat, actor.name, verdict, reason, user_id=seat.user_id)
    quorum.evaluate_quorum(task)
    return True
