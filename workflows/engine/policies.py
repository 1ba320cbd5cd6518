"""The rules for sessions, prompts, reminders and visit limits. The lifecycle and the dry run both apply these."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol
from uuid import UUID

from workflows.engine.actions import Trigger
from workflows.engine.definitions import SessionTarget, StepDefinition, WorkflowDefinition
from workflows.engine.transitions import NoMoveReason

NO_MOVE_MESSAGES = {
    NoMoveReason.NO_GUARD_MATCHED: "no move's guard matched",
    NoMoveReason.NO_TARGET: "its move leads to no other step",
}


class PromptCause(StrEnum):
    ENTRY = "entry"  # The step's own prompt.
    QUEUED = "queued"  # A `queue_run` action.
    MESSAGE = "message"
    ANSWER = "answer"
    NOTICE = "notice"  # A notification about a related task.
    CHECK_FAILED = "check_failed"
    REWORK = "rework"  # The work could not be committed or merged.
    REMINDER = "reminder"
    RELOAD = "reload"  # The session was reloaded because its agent had not listed our tools.


_CAUSES_THAT_ASK_FOR_A_SIGNAL = (
    PromptCause.ENTRY,
    PromptCause.CHECK_FAILED,
    PromptCause.REWORK,
    PromptCause.REMINDER,
    PromptCause.RELOAD,
)


class Session(Protocol):
    @property
    def agent_profile_id(self) -> UUID | None: ...

    @property
    def last_visit(self) -> int: ...


class SessionHistory[S: Session](Protocol):
    """A task's sessions. `select_session` calls each method only if it needs the result."""

    def get_primary(self) -> S | None: ...

    def find_target(self, target: SessionTarget) -> S | None:
        """The task's first session, or the one that last ran a turn on `target.step_id`."""

    def list_newest_first(self, profile_id: UUID) -> Iterable[S]: ...

    def is_resumable(self, session: S) -> bool: ...

    def get_default_profile_id(self) -> UUID | None:
        """The task's own profile, else its workspace's default."""


@dataclass(frozen=True)
class SessionSelection[S]:
    profile_id: UUID | None  # None if no profile applies, so no turn can run.
    session: S | None = None  # None if a new session must be created.


def select_session[S: Session](
    definition: WorkflowDefinition, step: StepDefinition, history: SessionHistory[S], *, visit: int, is_terminal: bool
) -> SessionSelection[S]:
    """Select the profile and the session for a turn on `step`."""
    primary = history.get_primary()
    resumable = primary if primary and history.is_resumable(primary) else None
    if resumable and is_terminal and not step.agent_profile_id:
        return SessionSelection(resumable.agent_profile_id, resumable)
    target = history.find_target(step.session_target) if step.session_target else None
    profile_id = (
        (target.agent_profile_id if target else None)
        or step.agent_profile_id
        or definition.agent_profile_id
        or history.get_default_profile_id()
        or (primary.agent_profile_id if primary else None)
    )
    if not profile_id:
        return SessionSelection(None)
    if resumable and resumable.agent_profile_id != profile_id:
        resumable = None
    if resumable and resumable.last_visit == visit:
        return SessionSelection(profile_id, resumable)
    if step.profile_session_start_policy != "reuse":
        return SessionSelection(profile_id)
    if target and history.is_resumable(target):
        return SessionSelection(profile_id, target)
    session = resumable or next(filter(history.is_resumable, history.list_newest_first(profile_id)), None)
    return SessionSelection(profile_id, session)


def should_end_replaced_session(definition: WorkflowDefinition, last_step_id: UUID | None) -> bool:
    """Whether a session that another replaces is ended or kept, by the policy of the step of its last turn."""
    if last_step_id is None or last_step_id not in definition.step_indexes:
        return False
    return definition.get_step(last_step_id).profile_session_end_policy == "complete"


@dataclass(frozen=True, kw_only=True)
class PromptPlan:
    includes_instructions: bool
    asks_for_signal: bool
    note_templates: tuple[str, ...]  # Names in templates/prompts.


def plan_prompt(
    cause: str,
    *,
    requires_signal: bool,
    is_open: bool,
    is_first_turn: bool,
    is_visit_prompted: bool,
    was_signal_cleared: bool,
    is_plan_mode: bool,
    is_repeated: bool = False,
) -> PromptPlan:
    """Decide which standard parts a prompt has."""
    needs_signal_instruction = (
        is_first_turn or not is_visit_prompted or was_signal_cleared or cause in _CAUSES_THAT_ASK_FOR_A_SIGNAL
    )
    notes = {"repeated": is_repeated, "signal_again": was_signal_cleared and is_open, "plan_mode": is_plan_mode}
    return PromptPlan(
        includes_instructions=cause == PromptCause.ENTRY or is_first_turn,
        asks_for_signal=requires_signal and is_open and needs_signal_instruction,
        note_templates=tuple(name for name, applies in notes.items() if applies),
    )


@dataclass(frozen=True)
class PromptRequest:
    """A prompt that a workflow action asks for."""

    cause: PromptCause
    text: str = ""

    def merge(self, other: PromptRequest) -> PromptRequest:
        """Combine two requests into one, so that one event never prompts a session twice."""
        text = self.text if other.text in self.text else f"{self.text}\n\n{other.text}".strip()
        return PromptRequest(other.cause if other.cause == PromptCause.ENTRY else self.cause, text)


def should_wait_on_step(definition: WorkflowDefinition, step: StepDefinition) -> bool:
    """Whether an agent waits for its subtasks on `step`, rather than moving on to a step that exists for that wait."""
    targets = (definition.get_move_target(step, move) for move in step.get_moves(Trigger.TURN_COMPLETE))
    return step.waits_for_children and not any(
        target and target.waits_for_children and not target.starts_agent for target in targets
    )


def get_reminder_limit(step: StepDefinition, *, denied_plan_exit: bool = False) -> int:
    """Reminders per visit. A denied exit from plan mode may have ended the turn early, so it gets at least one."""
    return max(step.signal_reminders, denied_plan_exit)


def has_reached_visit_limit(step: StepDefinition, unattended_visit_count: int) -> bool:
    return unattended_visit_count >= step.max_visits


def select_rework_step(
    definition: WorkflowDefinition, step: StepDefinition, last_step_id: UUID | None
) -> StepDefinition:
    """The step to which a task on `step` returns for rework. `last_step_id` is that of its agent's last turn."""
    is_final_step, indexes = definition.completes_task(step), definition.step_indexes
    # A move forwards could skip a gate.
    if (
        last_step_id in indexes
        and (is_final_step or not step.starts_agent)
        and indexes[last_step_id] <= indexes[step.id]
    ):
        return definition.get_step(last_step_id)
    return definition.start_step if is_final_step else step


def build_handoff(handoff: str, blockers: str) -> str:
    """The text that a completion signal passes to the next step; empty if there is none."""
    return f"{handoff}\nBlockers: {blockers}".strip() if blockers else handoff.strip()
