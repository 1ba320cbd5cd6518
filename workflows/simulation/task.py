"""The state of a simulated task: its visits, the effects of its triggers, and its prompts."""

import json
from collections import Counter
from collections.abc import Generator, Iterable
from typing import Any
from uuid import UUID

from kandev.core.text import format_count
from workflows.engine import actions, policies
from workflows.engine.actions import Trigger
from workflows.engine.definitions import ALL_CHECKS, StepDefinition, WorkflowDefinition
from workflows.engine.guards import EMPTY_GUARD_CONTEXT, GuardContext
from workflows.engine.policies import PromptRequest
from workflows.engine.session_rules import SessionRule
from workflows.engine.transitions import Decision, evaluate_trigger
from workflows.engine.triggers import TRIGGER_SPECS
from workflows.prompts import (
    ChildSummary,
    PromptContext,
    compose_prompt,
    render_prompt_template,
)
from workflows.simulation.pull_requests import PULL_REQUEST_TRIGGERS, SimulatedPullRequest
from workflows.simulation.reviews import SimulatedReview
from workflows.simulation.scenario import ANY_STEP, Scenario, SimulatedEvent, TraceLine
from workflows.simulation.sessions import SessionHistory

MAX_TOTAL_VISITS = 1000
TASK_ID = "00000000-0000-4000-8000-000000000000"
FILES = "(its branch, its base and the command of each check)"  # A placeholder.


class SimulatedTask:
    def __init__(self, definition: WorkflowDefinition, scenario: Scenario) -> None:
        self.definition, self.scenario, self.step = definition, scenario, definition.start_step
        self.sessions = SessionHistory(definition)
        self.visit_counts: Counter[UUID] = Counter()
        self.unattended_visit_counts: Counter[UUID] = Counter()
        self.user_actions: set[tuple[UUID, int]] = set()
        self.data: dict[str, Any] = {}
        self.plan_mode = self.reset_context = False
        self.handoff = self.signaled_handoff = ""
        self.notes: list[str] = []
        self.children: list[ChildSummary] = []
        self.is_prompted = self.has_delegated = self.was_signal_cleared = False
        self.reminder_count = 0
        self.is_merge_due = self.is_merged = self.has_had_heartbeat = False
        self.merge_request_step: StepDefinition | None = None  # Where a user requested a merge that has not succeeded.
        self.review = SimulatedReview(self.step, scenario)
        self.pull_request: SimulatedPullRequest | None = None  # While it is open.

    def begin_visit(self, step: StepDefinition, reason: str) -> TraceLine:
        self.step, self.is_prompted, self.has_delegated, self.reminder_count = step, False, False, 0
        self.is_merge_due = self.has_had_heartbeat = False
        self.review = SimulatedReview(step, self.scenario)
        if self.pull_request:
            self.pull_request.is_ready = self.pull_request.is_merge_requested = False
        self.visit_counts[step.id] += 1
        self.unattended_visit_counts[step.id] += 1
        return TraceLine("step", f"{step.name}: {reason}")

    def resolve_check_names(self) -> list[str]:
        expansions = (self.scenario.check_names if name == ALL_CHECKS else [name] for name in self.step.required_checks)
        return list(dict.fromkeys(name for names in expansions for name in names))

    def exit_step(self, target: StepDefinition) -> Generator[TraceLine, None, bool]:
        """Return false if a limit prevents the move to `target`."""
        if policies.has_reached_visit_limit(target, self.unattended_visit_counts[target.id]):
            visits = format_count(target.max_visits, "visit")
            yield TraceLine("stopped", f'Parked for a person: "{target.name}" has had {visits}.')
            return False
        if self.visit_counts.total() >= MAX_TOTAL_VISITS:
            yield TraceLine("stopped", f"The dry run ends here, after {MAX_TOTAL_VISITS:,} moves.")
            return False
        yield from self.fire_trigger(Trigger.EXIT)
        self.handoff, self.signaled_handoff = self.signaled_handoff or self.handoff, ""
        return True

    def record_user_action(self) -> bool:
        """Return false if a user has acted in this same state before, so that the trace would repeat."""
        self.unattended_visit_counts.clear()
        state = (self.step.id, len(self.scenario.outcomes) + len(self.scenario.decisions))
        is_new = state not in self.user_actions
        self.user_actions.add(state)
        return is_new

    def consume_event(self, event: SimulatedEvent) -> bool:
        for candidate in ((event, self.step.name), (event, ANY_STEP)):
            if candidate in self.scenario.outcomes:
                self.scenario.outcomes.remove(candidate)
                return True
        return False

    def consume_trigger(self, triggers: Iterable[Trigger]) -> Trigger | None:
        """The first of `triggers` that the step handles and the scenario has."""
        if self.definition.opens_pull_request:  # `SimulatedPullRequest` consumes those.
            triggers = (trigger for trigger in triggers if trigger not in PULL_REQUEST_TRIGGERS)
        return next(filter(self.consume_event, filter(self.step.get_actions, triggers)), None)

    def fire_trigger(
        self, trigger: Trigger, context: GuardContext = EMPTY_GUARD_CONTEXT
    ) -> Generator[TraceLine, None, Decision]:
        decision = evaluate_trigger(self.definition, self.step, trigger, context)
        if (spec := TRIGGER_SPECS[trigger]).is_external:
            yield TraceLine("note", f"{trigger} fires: {spec.reason}.")
        self.data |= decision.data
        for key, value in decision.data.items():
            yield TraceLine("note", f"data.{key} is set to {json.dumps(value, ensure_ascii=False)}.")
        for action in decision.actions:
            match action:
                case actions.ResetAgentContext():
                    self.reset_context = True
                    yield TraceLine("note", "The agent's context is reset.")
                case actions.EnablePlanMode() | actions.DisablePlanMode():
                    self.plan_mode = isinstance(action, actions.EnablePlanMode)
                    yield TraceLine("note", f"Plan mode is {'on' if self.plan_mode else 'off'}.")
                case actions.SetSessionMode(mode=mode):
                    yield TraceLine("note", f"The agent's mode is set to {mode}.")
                case actions.ConfigureSession(rules=rules):
                    yield from (TraceLine("note", _describe_session_rule(rule)) for rule in rules)
                case actions.MergeToBase():
                    self.is_merge_due = True
                case actions.QueueRun(task_id=UUID() as task_id):
                    yield TraceLine("note", f"Task {task_id} is woken.")
                case actions.QueueRun(is_for_own_agent=True):
                    pass
                case actions.QueueRun() | actions.QueueRunForEachParticipant() | actions.RunCodeReview():
                    yield from self.review.request_reviews(action)
                case actions.ClearDecisions():
                    self.review.void_decisions()
                case actions.CreatePullRequest():
                    yield self._open_pull_request(action)
        if self.pull_request and any(isinstance(action, actions.MergePullRequest) for action in decision.actions):
            self.pull_request.is_merge_requested = True
        return decision

    def _open_pull_request(self, action: actions.CreatePullRequest) -> TraceLine:
        if self.pull_request:
            return TraceLine("note", "The work is pushed to its pull request.")
        self.pull_request = SimulatedPullRequest(action, self.definition.step_indexes[self.step.id])
        return TraceLine("note", f"The work is pushed, and a {'draft ' if action.draft else ''}pull request is opened.")

    def send_prompt(self, request: PromptRequest) -> TraceLine:
        is_first_turn = self.sessions.begin_turn(self.step, self.visit_counts.total()) or self.reset_context
        plan = policies.plan_prompt(
            request.cause,
            requires_signal=self.definition.requires_signal(self.step),
            is_open=not self.definition.completes_task(self.step),
            is_first_turn=is_first_turn,
            is_visit_prompted=self.is_prompted,
            was_signal_cleared=self.was_signal_cleared,
            is_plan_mode=self.plan_mode,
        )
        context = PromptContext(
            definition=self.definition,
            step=self.step,
            task_id=TASK_ID,
            title=self.scenario.title,
            description=self.scenario.description,
            entry_number=self.visit_counts[self.step.id],
            data=self.data,
            saved_prompt=self.scenario.saved_prompts.get,
            first_turn=is_first_turn,
            files=FILES,
            check_names=self.resolve_check_names(),
            instructions=plan.includes_instructions,
            ask_for_signal=plan.asks_for_signal,
            notes=[*self.notes, *map(render_prompt_template, plan.note_templates)],
            children=self.children,
            handoff=self.handoff,
            text=request.text,
        )
        self.notes, self.children, self.handoff = [], [], ""
        self.review.void_decisions()  # The turn changes the revision.
        if self.pull_request:
            self.pull_request.is_ready = False
        self.is_prompted, self.reset_context, self.was_signal_cleared = True, False, False
        return TraceLine("prompt", compose_prompt(context))


def _describe_session_rule(rule: SessionRule) -> str:
    values = {"model": rule.model, **rule.config_options}
    changes = ", ".join(f"{name}={value}" for name, value in values.items() if value)
    effects = {"set": f"uses {changes}", "keep": "keeps its settings", "restore_original": "restores its settings"}
    return f"A session of {rule.agent_name} {effects[rule.operation]}."
