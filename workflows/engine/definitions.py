"""A workflow as immutable values, which the engine, the linter and the simulator read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field

from kandev.core.types import MAX_INTEGER, Name, ShortText, Text
from workflows.engine.actions import (
    Action,
    AutoStartAgent,
    ConfigureSession,
    CreatePullRequest,
    EnsureParticipantSeat,
    Events,
    MergePullRequest,
    MergeToBase,
    Move,
    MoveToNext,
    MoveToStep,
    QueueRun,
    QueueRunForEachParticipant,
    ReviewRequest,
    RunCodeReview,
    Trigger,
)
from workflows.engine.quorum import Participant, Quorum, Seat
from workflows.engine.session_rules import SessionRule
from workflows.engine.triggers import DEFAULT_CADENCE_SECONDS

DEFAULT_MAX_VISITS = 10
MAX_STEPS = 200
ALL_CHECKS = "*"  # In `required_checks`: every check that the task's repositories define, which may be none.

NonNegativeInt = Annotated[int, Field(ge=0, lt=MAX_INTEGER + 1)]


class SessionTarget(BaseModel):
    """The earlier session that a step resumes: the task's first session, or the one that ran the step `step_id`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Literal["initial", "step"]
    step_id: UUID | None = None


@dataclass(frozen=True, kw_only=True)
class StepDefinition:
    """The one declaration of a step's fields: type, constraints, default and, in `doc`, the JSON Schema description.

    `workflows.step_fields` derives the request, response and file schemas and the admin form from it.
    A new field also needs a `WorkflowStep` column with its migration, and a label in `workflows.admin.labels`.
    """

    id: UUID
    name: Name
    position: NonNegativeInt = field(
        default=0,
        doc="Orders the steps, and is how they refer to each other. The default is the index in the list, from 0.",
    )
    color: ShortText = ""
    prompt: Text = field(
        default="", doc="Sent on entry. Empty sends the task's description; otherwise {{task_prompt}} stands for it."
    )
    events: Events = field(default_factory=dict)
    is_start_step: bool = False
    allow_manual_move: bool = field(default=True, doc="A person, or an agent's tool, may move a task into this step.")
    show_in_command_panel: bool = False
    agent_profile_id: UUID | None = None
    auto_advance_requires_signal: bool = field(
        default=False, doc="on_turn_complete runs only after the agent has called step_complete_kandev."
    )
    cancel_triggers_turn_complete: bool = field(
        default=False, doc="A person's cancel runs on_turn_complete, with or without a signal."
    )
    complete_task_on_enter: bool = field(default=False, doc="Acts only on the final step.")
    wip_limit: NonNegativeInt = 0
    pull_from_step_id: UUID | None = None
    auto_archive_after_hours: NonNegativeInt = 0
    profile_session_start_policy: Literal["reuse", "new"] = "reuse"
    profile_session_end_policy: Literal["park", "complete"] = "park"
    session_target: SessionTarget | None = None
    required_checks: tuple[Name, ...] = field(
        default=(), doc="Names of the repository's checks that must pass before the task moves on. * means all."
    )
    max_visits: Annotated[int, Field(ge=1, lt=MAX_INTEGER + 1)] = field(
        default=DEFAULT_MAX_VISITS, doc="Entries with no person in between, after which the task waits for one."
    )
    signal_reminders: NonNegativeInt = field(
        default=0, doc="How often an agent that stops without the signal is reminded."
    )
    participants: tuple[Participant, ...] = field(
        default=(), doc="The people and agent profiles that review a task on this step, each with a role."
    )

    def get_actions(self, trigger: Trigger) -> tuple[Action, ...]:
        return self.events.get(trigger, ())

    def get_moves(self, *triggers: Trigger) -> Iterator[Move]:
        """Return the moves of `triggers`, or of every trigger if none is given."""
        return (
            action
            for trigger in triggers or self.events
            for action in self.get_actions(trigger)
            if isinstance(action, Move)
        )

    def get_references(self) -> Iterator[tuple[str, UUID | None]]:
        """Yield (field name, step id) for each reference from this step to a step."""
        yield from (("events", move.step_id) for move in self.get_moves() if isinstance(move, MoveToStep))
        if self.pull_from_step_id:
            yield "pull_from_step_id", self.pull_from_step_id
        if self.session_target and self.session_target.kind == "step":
            yield "session_target", self.session_target.step_id

    @cached_property
    def starts_agent(self) -> bool:
        return any(
            isinstance(action, AutoStartAgent) or (isinstance(action, QueueRun) and action.is_for_own_agent)
            for action in self.get_actions(Trigger.ENTER)
        )

    @cached_property
    def seats(self) -> tuple[Seat, ...]:
        """The participants, and a default agent for each role that `ensure_participant_seat` finds empty."""
        seats = [Seat(**vars(participant)) for participant in self.participants]
        for action in self.get_actions(Trigger.ENTER):
            if isinstance(action, EnsureParticipantSeat) and all(seat.role != action.role for seat in seats):
                seats.append(Seat(action.role))
        return tuple({seat.key: seat for seat in seats}.values())

    @cached_property
    def quorums(self) -> tuple[Quorum, ...]:
        return tuple(move.quorum for move in self.get_moves() if move.quorum)

    @cached_property
    def voting_seats(self) -> tuple[Seat, ...]:
        """The seats whose decisions a `wait_for_quorum` of this step counts."""
        roles = {quorum.role for quorum in self.quorums}
        return tuple(seat for seat in self.seats if seat.decision_required and seat.role in roles)

    def get_user_seats(self, user_id: int) -> list[Seat]:
        """The voting seats of that user."""
        return [seat for seat in self.voting_seats if seat.user_id == user_id]

    @cached_property
    def review_requests(self) -> tuple[ReviewRequest, ...]:
        """The actions, of any trigger, that start another agent than the own one, for this task."""
        return tuple(
            action
            for actions in self.events.values()
            for action in actions
            if isinstance(action, QueueRunForEachParticipant | RunCodeReview)
            or (isinstance(action, QueueRun) and not action.is_for_own_agent and action.task_id == "this")
        )

    def get_asked_seats(self, action: ReviewRequest) -> list[Seat]:
        """`run_code_review` asks no seat, even if its profile has one."""
        if action.target_role:
            return [seat for seat in self.seats if seat.role == action.target_role]
        profile_id = action.target_profile_id if isinstance(action, QueueRun) else None
        return [seat for seat in self.seats if profile_id and seat.agent_profile_id == profile_id]

    def get_reviewer_profile_ids(self) -> Iterator[tuple[str, UUID]]:
        """Yield (field name, profile id) for each profile that a participant or an action names."""
        yield from (("participants", row.agent_profile_id) for row in self.participants if row.agent_profile_id)
        for actions in self.events.values():
            for action in actions:
                if isinstance(action, QueueRun | RunCodeReview) and action.target_profile_id:
                    yield "events", action.target_profile_id

    def prompts_own_agent(self, trigger: Trigger) -> bool:
        return any(
            isinstance(action, AutoStartAgent)
            or (isinstance(action, QueueRun) and action.is_for_own_agent and action.task_id == "this")
            for action in self.get_actions(trigger)
        )

    @cached_property
    def heartbeat_seconds(self) -> int:
        """The first `cadence_seconds` in `on_heartbeat`, else the default. 0 if that trigger has no actions."""
        cadences = [action.cadence_seconds for action in self.get_actions(Trigger.HEARTBEAT)]
        return next(filter(None, cadences), DEFAULT_CADENCE_SECONDS) if cadences else 0

    @cached_property
    def session_rules(self) -> tuple[SessionRule, ...]:
        actions = self.get_actions(Trigger.ENTER)
        return tuple(rule for action in actions if isinstance(action, ConfigureSession) for rule in action.rules)

    @cached_property
    def waits_for_children(self) -> bool:
        return bool(self.get_actions(Trigger.CHILDREN_COMPLETED))

    @cached_property
    def requires_approval(self) -> bool:
        return any(move.requires_approval for move in self.get_moves())

    @property
    def has_gate(self) -> bool:
        """Whether a task needs an approval, a quorum or passing checks to move forward from this step."""
        return self.requires_approval or bool(self.required_checks or self.quorums)

    def is_gated(self, *, has_checks: bool) -> bool:
        """`has_gate` for one task. `has_checks` says whether its repositories define any check."""
        if has_checks or self.requires_approval or self.quorums:
            return self.has_gate
        return bool(set(self.required_checks) - {ALL_CHECKS})

    @cached_property
    def pull_request_action(self) -> CreatePullRequest | None:
        actions = self.get_actions(Trigger.ENTER)
        return next((action for action in actions if isinstance(action, CreatePullRequest)), None)

    @cached_property
    def merges_pull_request(self) -> bool:
        return any(isinstance(action, MergePullRequest) for actions in self.events.values() for action in actions)

    @cached_property
    def merge_action(self) -> MergeToBase | None:
        return next((action for action in self.get_actions(Trigger.ENTER) if isinstance(action, MergeToBase)), None)


@dataclass(frozen=True, kw_only=True)
class WorkflowDefinition:
    id: UUID
    name: str
    steps: tuple[StepDefinition, ...]
    workspace_id: UUID | None = None
    prompt: str = ""
    style: str = "kanban"
    agent_profile_id: UUID | None = None
    subtask_workflow_id: UUID | None = None

    @cached_property
    def step_indexes(self) -> dict[UUID, int]:
        return {step.id: index for index, step in enumerate(self.steps)}

    def get_step(self, step_id: UUID) -> StepDefinition:
        return self.steps[self.step_indexes[step_id]]

    @property
    def start_step(self) -> StepDefinition:
        return next((step for step in self.steps if step.is_start_step), self.steps[0])

    @cached_property
    def opens_pull_request(self) -> bool:
        return any(step.pull_request_action for step in self.steps)

    def completes_task(self, step: StepDefinition) -> bool:
        return step.complete_task_on_enter and step.id == self.steps[-1].id

    def requires_signal(self, step: StepDefinition) -> bool:
        """Always false in an office workflow, whose agents have no completion signal tool."""
        return step.auto_advance_requires_signal and self.style != "office"

    def get_pull_source(self, step: StepDefinition) -> StepDefinition | None:
        """Return the step that `step` pulls from. Never a step with a gate, because a pull would bypass it."""
        source = self.get_step(step.pull_from_step_id) if step.pull_from_step_id in self.step_indexes else None
        return source if source and step.wip_limit and not source.has_gate else None

    def get_pull_targets(self, step: StepDefinition) -> list[StepDefinition]:
        return [other for other in self.steps if other.pull_from_step_id == step.id and self.get_pull_source(other)]

    def get_move_target(self, step: StepDefinition, move: Move) -> StepDefinition | None:
        """Return the target of `move`, or None if it is out of range or is `step` itself."""
        source_index = self.step_indexes[step.id]
        if isinstance(move, MoveToStep):
            target_index = self.step_indexes.get(move.step_id, source_index)
        else:
            target_index = source_index + (1 if isinstance(move, MoveToNext) else -1)
        is_valid_target = target_index != source_index and 0 <= target_index < len(self.steps)
        return self.steps[target_index] if is_valid_target else None
