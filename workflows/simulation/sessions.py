"""The sessions of a simulated task, in memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

from workflows.engine import policies
from workflows.engine.definitions import SessionTarget, StepDefinition, WorkflowDefinition

DEFAULT_PROFILE_ID = UUID(int=1)


@dataclass
class _Session:
    agent_profile_id: UUID | None
    last_visit: int = 0
    last_step_id: UUID | None = None
    has_ended: bool = False


class SessionHistory:
    def __init__(self, definition: WorkflowDefinition) -> None:
        self.definition = definition
        self.sessions: list[_Session] = []
        self.primary: _Session | None = None
        self.sessions_by_step: dict[UUID, _Session] = {}

    def get_primary(self) -> _Session | None:
        return self.primary

    def find_target(self, target: SessionTarget) -> _Session | None:
        return self.sessions_by_step.get(target.step_id) if target.step_id else next(iter(self.sessions), None)

    def list_newest_first(self, profile_id: UUID) -> Iterable[_Session]:
        return (session for session in reversed(self.sessions) if session.agent_profile_id == profile_id)

    def is_resumable(self, session: _Session) -> bool:
        return not session.has_ended

    def get_default_profile_id(self) -> UUID:
        return DEFAULT_PROFILE_ID

    def begin_turn(self, step: StepDefinition, visit: int) -> bool:
        """Return whether the turn is the first of a new session."""
        is_terminal = self.definition.completes_task(step)
        selection = policies.select_session(self.definition, step, self, visit=visit, is_terminal=is_terminal)
        if not (session := selection.session):
            self.sessions.append(session := _Session(selection.profile_id))
        if self.primary and self.primary is not session:
            self.primary.has_ended = policies.should_end_replaced_session(self.definition, self.primary.last_step_id)
        session.last_visit, session.last_step_id = visit, step.id
        self.primary = self.sessions_by_step[step.id] = session
        return not selection.session
