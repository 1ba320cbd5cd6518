"""What the simulated agent, subtasks, reviewers, merges and user do next. Each stage yields its part of the trace."""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import reduce
from typing import Literal

from kandev.core.text import format_count
from workflows.engine import actions, policies
from workflows.engine.actions import Trigger
from workflows.engine.definitions import StepDefinition, WorkflowDefinition
from workflows.engine.guards import GuardContext
from workflows.engine.policies import PromptCause, PromptRequest
from workflows.engine.transitions import Decision
from workflows.engine.triggers import BUDGET_ALERT_PERCENTAGES, TRIGGER_SPECS
from workflows.prompts import (
    ChildSummary,
    build_prompt_request,
    quote_text,
    render_failed_checks,
    render_prompt_template,
)
from workflows.simulation.pull_requests import FEEDBACK, SimulatedPullRequest
from workflows.simulation.scenario import ANY_STEP, Scenario, TraceLine
from workflows.simulation.task import SimulatedTask

CHILD_IDS = ("00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002")
# Placeholders for the text that a real agent or command would produce.
HANDOFF, BLOCKERS, SUMMARY, OUTPUT = "(its handoff)", "(its blockers)", "(its summary)", "(its output)"
MESSAGE = "(the requested changes)"
CONFLICT, MERGE_COMMAND = "(the conflicting files)", "(the git command)"
# The external triggers that can fire at the end of a turn. The others have a point of their own in a visit.
_TRIGGERS_AFTER_A_TURN = [
    trigger
    for trigger, spec in TRIGGER_SPECS.items()
    if spec.is_external and trigger not in (Trigger.BLOCKER_RESOLVED, Trigger.APPROVAL_RESOLVED, Trigger.HEARTBEAT)
]


# A stage yields its trace and returns the next stage, so that a long run does not nest generators.
type Stage = Generator[TraceLine, None, Callable[[], Stage] | None]


def simulate_workflow(definition: WorkflowDefinition, scenario: Scenario) -> Iterator[TraceLine]:
    """The last line says how the run ended. Events that never occurred remain in `scenario.outcomes`."""
    next_stage = yield from _Simulation(definition, scenario).enter_step(
        definition.start_step, "a new task starts here"
    )
    while next_stage:
        next_stage = yield from next_stage()


class _Simulation:
    def __init__(self, definition: WorkflowDefinition, scenario: Scenario) -> None:
        self.definition, self.scenario, self.task = definition, scenario, SimulatedTask(definition, scenario)

    def enter_step(self, step: StepDefinition, reason: str, trigger_actions: Iterable[actions.Action] = ()) -> Stage:
        yield self.task.begin_visit(step, reason)
        decision = yield from self.task.fire_trigger(Trigger.ENTER)
        trigger_actions = (*decision.actions, *trigger_actions)
        if not self.definition.completes_task(step) and self.task.consume_trigger([Trigger.BLOCKER_RESOLVED]):
            decision = yield from self.task.fire_trigger(Trigger.BLOCKER_RESOLVED)
            if decision.target:
                return (yield from self._apply_move(decision, TRIGGER_SPECS[Trigger.BLOCKER_RESOLVED].reason))
            trigger_actions = (*trigger_actions, *decision.actions)
        request = _merge_prompt_requests(trigger_actions)
        if self.definition.completes_task(step):
            if request:
                yield self.task.send_prompt(request)
            return self._merge_work if self.task.is_merge_due else self._complete_task
        if request:
            return lambda: self._run_turn(request)
        return (
            self._finish_subtasks if self._should_delegate() and not self.task.is_merge_due else self._leave_idle_step
        )

    def _complete_task(self) -> Stage:
        yield TraceLine("completed", "The task is COMPLETED.")
        return None

    def _run_turn(self, request: PromptRequest) -> Stage:
        yield self.task.send_prompt(request)
        self.task.is_merged = False
        step, requires_signal = self.task.step, self.definition.requires_signal(self.task.step)
        if (requires_signal or not any(step.get_moves(Trigger.TURN_COMPLETE))) and self._should_delegate():
            yield TraceLine("note", "The agent creates subtasks and ends its turn.")
            return self._finish_subtasks
        if self.task.consume_event("halt") and requires_signal:
            yield TraceLine("note", "The agent ends its turn without signalling.")
            if self.task.reminder_count < policies.get_reminder_limit(step):
                self.task.reminder_count += 1
                return lambda: self._run_turn(PromptRequest(PromptCause.REMINDER, render_prompt_template("reminder")))
            if self._is_heartbeat_due():
                return self._fire_heartbeat
            yield TraceLine("stopped", f'The task stays on "{step.name}", and awaits the signal or a person.')
            return None
        has_blockers = requires_signal and self.task.consume_event("blockers")
        if requires_signal:
            self.task.signaled_handoff = policies.build_handoff(HANDOFF, BLOCKERS if has_blockers else "")
            yield TraceLine("note", f"The agent signals{', with blockers,' if has_blockers else ''} and ends its turn.")
        else:
            yield TraceLine("note", "The agent ends its turn. This step needs no signal, so that counts as complete.")
        return lambda: self._complete_turn(has_blockers)

    def _complete_turn(self, has_blockers: bool) -> Stage:
        if trigger := self.task.consume_trigger(_TRIGGERS_AFTER_A_TURN):
            return (yield from self._fire_external_trigger(trigger, lambda: self._complete_turn(has_blockers)))
        names, report = self.task.resolve_check_names(), ""
        if names and self.task.consume_event("failed_check"):
            report = render_failed_checks({names[0]: OUTPUT})
        if names:
            yield TraceLine("note", f'The check "{names[0]}" fails.' if report else f"Checks pass: {', '.join(names)}.")
        checks: Literal["passed", "failed"] = "failed" if report else "passed"
        context = GuardContext(
            checks=checks if self.task.step.required_checks else None,
            blockers=has_blockers,
            tallies=self.task.review.tallies,
        )
        decision = yield from self.task.fire_trigger(Trigger.TURN_COMPLETE, context)
        if decision.target:
            self.task.notes += filter(None, [report])
            reason = "a check failed" if report else "the agent has blockers" if has_blockers else "the turn completed"
            if decision.follows_quorum:
                self.task.notes.append(self.task.review.render_decisions())
                reason = "its participants have decided"
                if any(tally.rejection_count for tally in context.tallies.values()):
                    self.task.handoff = ""  # It was for the reviewers.
            return (yield from self._apply_move(decision, reason))
        if report and has_blockers:
            yield TraceLine(
                "stopped", f'The task stays on "{self.task.step.name}" for a user, because its agent is blocked.'
            )
            return None
        if report:
            self.task.was_signal_cleared, self.task.signaled_handoff = bool(self.task.signaled_handoff), ""
            return lambda: self._run_turn(PromptRequest(PromptCause.CHECK_FAILED, report))
        if self.task.review.is_due:
            return lambda: self._collect_decisions(has_blockers)
        return (yield from self._stay_on_step(decision))

    def _collect_decisions(self, has_blockers: bool = False) -> Stage:
        review = self.task.review
        yield from review.collect_decisions()
        if not review.has_quorum:
            yield TraceLine("stopped", f'The task stays on "{review.step.name}" for a user: no quorum is reached.')
            return None
        if not all(seat.is_agent for seat in review.verdicts):
            self.task.unattended_visit_counts.clear()
        return lambda: self._complete_turn(has_blockers)

    def _advance_pull_request(self, pull_request: SimulatedPullRequest) -> Stage:
        step, final_step = self.task.step, self.definition.steps[-1]
        trigger = yield from pull_request.await_event(step, self.task.consume_event)
        if trigger in (Trigger.PR_MERGED, Trigger.PR_CLOSED):
            self.task.pull_request, self.task.is_merged = None, trigger == Trigger.PR_MERGED
        is_feedback = trigger in (Trigger.PR_CHECKS_FAILED, Trigger.PR_CHANGES_REQUESTED)
        prompt = render_prompt_template("pull_request_feedback", texts=[FEEDBACK])
        if trigger == Trigger.PR_READY or step.prompts_own_agent(trigger) or any(step.get_moves(trigger)):
            self.task.notes += [prompt] if is_feedback else []
            return (yield from self._fire_external_trigger(trigger, self._leave_idle_step))
        if step.get_actions(trigger):
            yield from self.task.fire_trigger(trigger)
        if trigger == Trigger.PR_MERGED:
            if not self.definition.completes_task(final_step):
                return self._complete_task
            return (yield from self._leave_step(final_step, TRIGGER_SPECS[trigger].reason))
        if is_feedback and pull_request.action.auto_fix_enabled:
            return (yield from self._send_back(prompt, "its pull request needs a fix"))
        yield TraceLine("stopped", f'The task stays on "{step.name}" for a user: {TRIGGER_SPECS[trigger].reason}.')
        return None

    def _fire_external_trigger(self, trigger: Trigger, next_stage: Callable[[], Stage]) -> Stage:
        """Follows `tasks.lifecycle.rules.external_triggers`. `next_stage` follows if it neither moves nor prompts."""
        if trigger == Trigger.BUDGET_ALERT:
            self.task.notes.append(render_prompt_template("budget_alert", percentage=BUDGET_ALERT_PERCENTAGES[0]))
        decision = yield from self.task.fire_trigger(trigger)
        if decision.target:
            return (yield from self._apply_move(decision, TRIGGER_SPECS[trigger].reason))
        request = _merge_prompt_requests(decision.actions)
        if not request or (trigger == Trigger.BUDGET_ALERT and any(self.task.step.get_moves(Trigger.TURN_COMPLETE))):
            return next_stage
        self.task.was_signal_cleared, self.task.signaled_handoff = bool(self.task.signaled_handoff), ""
        return lambda: self._run_turn(request)

    def _is_heartbeat_due(self) -> bool:
        """A heartbeat needs only time, so each visit has one. The scenario can add more."""
        is_first = self.task.step.heartbeat_seconds > 0 and not self.task.has_had_heartbeat
        self.task.has_had_heartbeat = True
        return bool(self.task.consume_trigger([Trigger.HEARTBEAT])) or is_first

    def _fire_heartbeat(self) -> Stage:
        yield TraceLine("note", f"The task is idle for {format_count(self.task.step.heartbeat_seconds, 'second')}.")
        return (yield from self._fire_external_trigger(Trigger.HEARTBEAT, self._leave_idle_step))

    def _should_delegate(self) -> bool:
        """Subtasks are created on a step that cannot advance without them, or where the scenario asks for them."""
        step = self.task.step
        if self.task.has_delegated or not step.waits_for_children:
            return False
        delegating_events = {("subtasks", step.name), ("subtasks", ANY_STEP), ("failed_child", step.name)}
        if not any(map(_requires_children, self.definition.steps)):
            delegating_events.add(("failed_child", ANY_STEP))
        return _requires_children(step) or bool(delegating_events.intersection(self.scenario.outcomes))

    def _finish_subtasks(self) -> Stage:
        self.task.has_delegated = True
        self.task.consume_event("subtasks")
        if not self.task.sessions.primary:
            yield TraceLine("stopped", "No agent has worked on the task, so its subtasks would wake nobody.")
            return None
        has_failure = self.task.consume_event("failed_child")
        states = ("COMPLETED", "FAILED" if has_failure else "COMPLETED")
        self.task.children = [
            ChildSummary(task_id=child_id, title=f"Subtask {number}", status=state, summary=SUMMARY, pr_links=[])
            for number, (child_id, state) in enumerate(zip(CHILD_IDS, states, strict=True), 1)
        ]
        yield TraceLine("note", f"Two subtasks finish: {' and '.join(states)}.")
        context = GuardContext(children="any_failed" if has_failure else "all_succeeded")
        decision = yield from self.task.fire_trigger(Trigger.CHILDREN_COMPLETED, context)
        return (yield from self._apply_decision(decision, "its subtasks finished"))

    def _stay_on_step(self, decision: Decision) -> Stage:
        if not decision.no_move_reason:
            return self._leave_idle_step
        reason = policies.NO_MOVE_MESSAGES[decision.no_move_reason]
        yield TraceLine("stopped", f'The task stays on "{self.task.step.name}" and asks for a person: {reason}.')
        return None

    def _leave_idle_step(self) -> Stage:
        if self.task.is_merge_due:
            return self._merge_work
        if trigger := self.task.consume_trigger(_TRIGGERS_AFTER_A_TURN):
            return (yield from self._fire_external_trigger(trigger, self._leave_idle_step))
        if self.task.review.is_due:
            return self._collect_decisions
        pull_request = self.task.pull_request
        if pull_request and pull_request.step_index <= self.definition.step_indexes[self.task.step.id]:
            return lambda: self._advance_pull_request(pull_request)
        if self._is_heartbeat_due():
            return self._fire_heartbeat
        if not self._should_user_merge():
            return self._move_manually
        if self.task.merge_request_step is self.task.step and not self.task.step.requires_approval:
            yield TraceLine("note", "The reworked task is queued for merging again.")
        elif self.task.record_user_action():
            yield TraceLine("note", "A user requests the merge.")
        else:
            yield TraceLine("stopped", "From here the dry run repeats itself, with a merge in each round.")
            return None
        self.task.merge_request_step = self.task.step
        return lambda: self._merge_work(is_user_request=True)

    def _should_user_merge(self) -> bool:
        """A user merges on a step that handles merges, or where the scenario has a merge fail."""
        step = self.task.step
        if not self.task.sessions.primary or self.task.is_merged:
            return False
        failure_events = {("failed_merge", step.name)}
        if not any(other.merge_action for other in self.definition.steps):
            failure_events.add(("failed_merge", ANY_STEP))
        handles_merges = step.get_actions(Trigger.MERGED) or step.get_actions(Trigger.MERGE_FAILED)
        return bool(
            handles_merges
            or self.task.merge_request_step is step
            or failure_events.intersection(self.scenario.outcomes)
        )

    def _merge_work(self, *, is_user_request: bool = False) -> Stage:
        """Follows `tasks.lifecycle.rules.landing`."""
        step, final_step, self.task.is_merge_due = self.task.step, self.definition.steps[-1], False
        if not self.task.sessions.primary:
            yield TraceLine("note", "No agent has worked on the task, so there is nothing to merge.")
        elif self.task.consume_event("failed_merge"):
            yield TraceLine("note", "The merge fails with a conflict.")
            return self._handle_merge_failure
        else:
            strategy = None if is_user_request or not step.merge_action else step.merge_action.strategy
            yield TraceLine("note", f"The merge succeeds, with the strategy {strategy or 'of the repository'}.")
        self.task.is_merged, self.task.merge_request_step = True, None
        if self.definition.completes_task(step):
            return self._complete_task
        if step.get_actions(Trigger.MERGED):
            decision = yield from self.task.fire_trigger(Trigger.MERGED)
            return (yield from self._apply_decision(decision, "its work is merged"))
        if is_user_request and self.definition.completes_task(final_step) and final_step.allow_manual_move:
            return (yield from self._leave_step(final_step, "its work is merged"))
        return self._move_manually

    def _handle_merge_failure(self) -> Stage:
        prompt = render_prompt_template("base_conflict", entries=[({"command": MERGE_COMMAND}, quote_text(CONFLICT))])
        reason = "its work could not be merged"
        if self.task.step.get_actions(Trigger.MERGE_FAILED) and not self.definition.completes_task(self.task.step):
            self.task.notes.append(prompt)
            decision = yield from self.task.fire_trigger(Trigger.MERGE_FAILED)
            return (yield from self._apply_decision(decision, reason))
        return (yield from self._send_back(prompt, reason))

    def _send_back(self, prompt: str, reason: str) -> Stage:
        self.task.was_signal_cleared, self.task.signaled_handoff = bool(self.task.signaled_handoff), ""
        last_step_id = self.task.sessions.primary.last_step_id if self.task.sessions.primary else None
        agent_step = policies.select_rework_step(self.definition, self.task.step, last_step_id)
        request = PromptRequest(PromptCause.REWORK, prompt)
        if agent_step is self.task.step:
            return lambda: self._run_turn(request)
        if not (yield from self.task.exit_step(agent_step)):
            return None
        yield self.task.begin_visit(agent_step, reason)
        return lambda: self._run_turn(request)

    def _apply_decision(self, decision: Decision, reason: str) -> Stage:
        if decision.target:
            return (yield from self._apply_move(decision, reason))
        if request := _merge_prompt_requests(decision.actions):
            return lambda: self._run_turn(request)
        return (yield from self._stay_on_step(decision))

    def _move_manually(self) -> Stage:
        later_steps = self.definition.steps[self.definition.step_indexes[self.task.step.id] + 1 :]
        target = next((step for step in later_steps if step.allow_manual_move), None)
        if not target or not self.task.record_user_action():
            yield TraceLine("stopped", f'The task stays open on "{self.task.step.name}". Nothing takes it further.')
            return None
        yield TraceLine("note", "Nothing moves the task by itself, so it waits for a person.")
        return (yield from self._leave_step(target, "a person moved it here"))

    def _apply_move(self, decision: Decision, reason: str) -> Stage:
        assert decision.target
        trigger_actions = decision.actions
        if decision.requires_approval:
            if self.task.consume_trigger([Trigger.APPROVAL_RESOLVED]):
                return self._reject_move
            if not self.task.record_user_action():
                yield TraceLine("stopped", "From here the dry run repeats itself, with an approval in each round.")
                return None
            yield TraceLine("note", f'The move to "{decision.target.name}" waits for approval, and a person gives it.')
            if self.task.step.get_actions(Trigger.APPROVAL_RESOLVED):
                trigger_actions += (yield from self.task.fire_trigger(Trigger.APPROVAL_RESOLVED)).actions
        return (yield from self._leave_step(decision.target, reason, trigger_actions))

    def _reject_move(self) -> Stage:
        yield TraceLine("note", "A move waits for approval, and a person requests changes instead.")
        self.task.notes.append(MESSAGE)
        self.task.was_signal_cleared, self.task.signaled_handoff = bool(self.task.signaled_handoff), ""
        request = PromptRequest(PromptCause.MESSAGE)
        return (yield from self._fire_external_trigger(Trigger.APPROVAL_RESOLVED, lambda: self._run_turn(request)))

    def _leave_step(self, target: StepDefinition, reason: str, trigger_actions: Iterable[actions.Action] = ()) -> Stage:
        if not (yield from self.task.exit_step(target)):
            return None
        return lambda: self.enter_step(target, reason, trigger_actions)


def _requires_children(step: StepDefinition) -> bool:
    advances_without_children = step.starts_agent and any(step.get_moves(Trigger.TURN_COMPLETE))
    return step.waits_for_children and not advances_without_children


def _merge_prompt_requests(trigger_actions: Iterable[actions.Action]) -> PromptRequest | None:
    """The one prompt that these actions request for the simulated task."""
    requests = [
        build_prompt_request(action)
        for action in trigger_actions
        if isinstance(action, actions.AutoStartAgent)
        or (isinstance(action, actions.QueueRun) and action.is_for_own_agent and action.task_id == "this")
    ]
    return reduce(PromptRequest.merge, requests) if requests else None
