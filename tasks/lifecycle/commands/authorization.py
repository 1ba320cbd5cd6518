"""The checks on the actor with which every command begins."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from uuid import UUID

from kandev.core.errors import Conflict, Forbidden
from tasks.actor import Actor
from tasks.lifecycle.rules import limits, subtrees
from tasks.lifecycle.store.loaders import get_task, lock_task
from tasks.lifecycle.store.run_queue import get_running_turn
from tasks.lifecycle.store.sessions import find_session
from tasks.lifecycle.store.workspaces import get_agent_profile
from tasks.models import REVIEW_MODE, AttemptStatus, Task
from tasks.unit_of_work import get_unit_of_work, mark_dirty

STALE_REVISION_MESSAGE = "The task's files have changed since you looked at them. Review the changes again."
STALE_VISIT_MESSAGE = (
    "Your task has moved to another step since this turn began. End your turn now: nothing more of it counts."
)


@contextmanager
def lock_task_for_actor(task: Task | UUID, actor: Actor, *, resets_limits: bool = True) -> Iterator[Task]:
    """Lock the task for a command, and mark it dirty afterwards. `resets_limits` applies only if `actor` is a user."""
    with lock_task(task) as task:
        set_actor(actor)
        subtrees.require_no_unfinished_action(task)
        if resets_limits and actor.is_user:
            limits.reset_limits(task)
        yield task
        mark_dirty(task)


def set_actor(actor: Actor) -> None:
    """Attribute the unit of work's events to `actor`, and reject an agent whose turn was superseded."""
    get_unit_of_work().actor = actor
    if not actor.session_id:
        return
    session = find_session(actor.session_id)
    if not session or session.has_ended or session.token_hash != actor.token_hash:
        raise Forbidden("This session has ended, so it can change nothing. End your turn.")
    if session.mode == REVIEW_MODE:
        name = get_agent_profile(session.agent_profile_id).name if session.agent_profile_id else actor.name
        get_unit_of_work().actor = replace(actor, name=name, is_reviewer=True)
    is_launched_author = not session.is_attached and session.mode != REVIEW_MODE  # A stale reviewer has no token.
    if is_launched_author and session.last_visit != get_task(session.task_id).visit:
        raise Conflict(STALE_VISIT_MESSAGE)


def require_running_turn(task: Task, actor: Actor) -> None:
    """Reject a launched agent's late call on its own task, which may belong to the turn of an earlier step."""
    if actor.token_hash and actor.task_id == task.id and not get_running_turn(task):
        raise Conflict("Your turn has ended, so you cannot signal, move or complete your task until your next prompt.")


def require_unarchived(task: Task) -> None:
    if task.archived_at:
        raise Conflict("The task is archived. Unarchive it first.")


def describe_withheld_attempt(task: Task) -> str:
    if task.attempt_status == AttemptStatus.DISCARDED:
        return "Another attempt of this task was kept, so this one cannot complete or be merged."
    return "It is one of several attempts. It can complete or be merged only after a person has kept it."


def require_not_withheld(task: Task) -> None:
    if task.is_withheld:
        raise Conflict(describe_withheld_attempt(task))


def require_user(actor: Actor) -> None:
    if not actor.is_user:
        raise Forbidden("Only a person can do that.")
