"""Which session a task's next prompt goes to. The rule itself is `workflows.engine.policies.select_session`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from tasks.lifecycle.store.completion_signal import delete_signal
from tasks.lifecycle.store.loaders import get_definition, get_step
from tasks.lifecycle.store.sessions import (
    find_session,
    get_live_session,
    get_primary_session,
    insert_session,
    revoke_session_token,
)
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.workspaces import get_workspace_settings
from tasks.models import EventKind, Run, SessionState, Task, TaskSession
from workflows.engine import policies
from workflows.engine.definitions import SessionTarget


def get_mcp_mode(task: Task) -> str:
    return "office" if get_definition(task).style == "office" else "task"


def should_ask_parent(task: Task) -> bool:
    return task.autopilot and task.parent_id is not None and get_mcp_mode(task) == "task"


@dataclass(frozen=True)
class _SessionHistory:
    task: Task

    def get_primary(self) -> TaskSession | None:
        return get_primary_session(self.task)

    def find_target(self, target: SessionTarget) -> TaskSession | None:
        turns = Run.objects.filter(task=self.task, kind=Run.Kind.PROMPT, session__isnull=False)
        session_ids = turns.values_list("session", flat=True)
        return find_session(
            session_ids.filter(step_id=target.step_id).last() if target.step_id else session_ids.first()
        )

    def list_newest_first(self, profile_id: UUID) -> Iterable[TaskSession]:
        if not self.task.primary_session_id:
            return ()
        session_ids = self.task.sessions.filter(agent_profile=profile_id).reverse().values_list("id", flat=True)
        return filter(None, map(find_session, session_ids))

    def is_resumable(self, session: TaskSession) -> bool:
        """A session that a user stopped can be resumed. One that was completed, or that failed, cannot."""
        if session.state in (SessionState.COMPLETED, SessionState.FAILED) or session.is_attached:
            return False
        return bool(session.agent_profile_id) and session.mode == get_mcp_mode(self.task)

    def get_default_profile_id(self) -> UUID | None:
        return self.task.agent_profile_id or get_workspace_settings(self.task.workspace_id).default_agent_profile_id


def select_session(task: Task) -> TaskSession | None:
    """Make the session for the current step the primary one, and return it; None if no profile applies."""
    selection = policies.select_session(
        get_definition(task), get_step(task), _SessionHistory(task), visit=task.visit, is_terminal=task.is_terminal
    )
    if selection.session:
        return _make_primary(task, selection.session)
    return create_primary_session(task, agent_profile_id=selection.profile_id) if selection.profile_id else None


def create_primary_session(task: Task, **fields: Any) -> TaskSession:
    return _make_primary(task, insert_session(task, mode=get_mcp_mode(task), **fields))


def _make_primary(task: Task, session: TaskSession) -> TaskSession:
    if (previous := get_live_session(task)) and previous is not session:
        ends = previous.is_attached or policies.should_end_replaced_session(get_definition(task), previous.last_step_id)
        delete_signal(previous)
        revoke_session_token(previous, SessionState.COMPLETED if ends else SessionState.IDLE)
        record_event(task, EventKind.SESSION_CHANGED, "Another conversation takes over.", session_id=str(session.id))
    task.primary_session_id = session.id
    return session
