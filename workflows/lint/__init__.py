"""Static checks of a workflow definition. Every interface reports the same findings."""

from collections.abc import Collection, Iterator, Mapping
from uuid import UUID

from workflows.engine.actions import AutoStartAgent, MoveToStep, QueueRun, Trigger
from workflows.engine.definitions import ALL_CHECKS, StepDefinition, WorkflowDefinition
from workflows.engine.guards import GuardContext
from workflows.engine.quorum import Verdict, count_decisions
from workflows.engine.transitions import evaluate_trigger, find_quorum_move, find_skipped_gate
from workflows.engine.triggers import TRIGGER_SPECS
from workflows.lint.findings import Finding, build_error, build_warning
from workflows.lint.reviews import check_reviews
from workflows.models import AgentProfile, Membership, Repository, SavedPrompt, Workflow, WorkflowStep
from workflows.profile_matching import format_spec, get_preset_id, matches_agent_name
from workflows.prompts import SAVED_PROMPT
from workflows.queries import get_workflow_definition


def lint_definition(
    definition: WorkflowDefinition, saved_prompt_names: Collection[str] = (), check_names: Collection[str] | None = None
) -> list[Finding]:
    """Return the errors, then the warnings. `check_names` is None if the workspace's repositories are unknown."""
    if not definition.steps:
        return [build_warning("no-steps", "The workflow has no steps, so no task can be created in it. Add a step.")]
    findings = [
        *_check_completion(definition),
        *_check_pull_cycles(definition),
        *_check_reachability(definition),
        *_check_unattended_loops(definition),
    ]
    findings += _check_saved_prompts(definition.prompt, saved_prompt_names)
    for step in definition.steps:
        findings += [
            *_check_references(definition, step),
            *_check_gates(definition, step),
            *_check_merging(definition, step),
            *_check_pull_request(definition, step),
            *check_reviews(definition, step),
            *_check_external_triggers(definition, step),
            *_check_ineffective_settings(definition, step),
        ]
        findings += _check_saved_prompts(step.prompt, saved_prompt_names, step.name)
        if check_names is not None:
            findings += _check_required_checks(step, check_names)
    return sorted(dict.fromkeys(findings), key=lambda finding: finding.level)


def lint_workflow(workflow: Workflow) -> list[Finding]:
    definition, workspace_id = get_workflow_definition(workflow.id), workflow.workspace_id
    findings = lint_definition(definition, get_saved_prompt_names(workspace_id), get_check_names(workspace_id))
    return [
        *findings,
        *_check_name(workflow),
        *_check_pending_references(workflow),
        *_check_tasks(workflow, definition),
        *_check_session_rules(definition),
        *_check_budget(workflow, definition),
        *_check_users(workflow, definition),
    ]


def get_check_names(workspace_id: UUID) -> set[str]:
    repositories = Repository.objects.filter(workspace_id=workspace_id)
    return {name for checks in repositories.values_list("checks", flat=True) for name in checks}


def get_saved_prompt_names(workspace_id: UUID) -> set[str]:
    return set(SavedPrompt.objects.filter(workspace_id=workspace_id).values_list("name", flat=True))


def _check_name(workflow: Workflow) -> Iterator[Finding]:
    if Workflow.objects.filter(workspace=workflow.workspace_id, name=workflow.name).exclude(id=workflow.id).exists():
        yield build_warning(
            "duplicate-name",
            f'Another workflow of this workspace is named "{workflow.name}" too, so a file can neither update '
            "nor refer to either of them. Rename one.",
        )


def _check_pending_references(workflow: Workflow) -> Iterator[Finding]:
    if not workflow.subtask_workflow_id and (name := workflow.extra.get("subtask_workflow")):
        message = f'The imported file names "{name}" for subtasks. They start in this workflow until that one is added.'
        yield build_warning("missing-workflow", message)
    rows: list[Workflow | WorkflowStep] = [workflow, *workflow.steps.filter(extra__has_key="agent_profile")]
    for row in rows:
        if not row.agent_profile_id and (spec := row.extra.get("agent_profile")):
            message = (
                f'The imported file names the profile "{format_spec(spec)}", but the default agent runs. '
                "Add that profile, or choose an agent here."
            )
            yield build_warning("missing-profile", message, "" if row is workflow else row.name)


def _check_tasks(workflow: Workflow, definition: WorkflowDefinition) -> Iterator[Finding]:
    for step in definition.steps:
        for action in (action for actions in step.events.values() for action in actions):
            task_id = action.task_id if isinstance(action, QueueRun) else None
            if isinstance(task_id, UUID) and not workflow.workspace.tasks.filter(id=task_id).exists():
                message = (
                    f"queue_run names the task {task_id}, which this workspace does not have. Correct its task_id."
                )
                yield build_warning("missing-task", message, step.name)


def _check_session_rules(definition: WorkflowDefinition) -> Iterator[Finding]:
    profiles = AgentProfile.objects.only("name", "agent_id")
    for step in definition.steps:
        for name in (rule.agent_name for rule in step.session_rules):
            if not get_preset_id({"agent_name": name}) and not any(matches_agent_name(row, name) for row in profiles):
                message = (
                    f'configure_session names "{name}", which is no preset and no profile. Correct its agent_name.'
                )
                yield build_warning("unknown-agent", message, step.name)


def _check_budget(workflow: Workflow, definition: WorkflowDefinition) -> Iterator[Finding]:
    for step in definition.steps:
        if step.get_actions(Trigger.BUDGET_ALERT) and not (
            workflow.workspace.token_budget or workflow.workspace.cost_budget
        ):
            message = "on_budget_alert never fires without a budget. Set the workspace's token_budget or cost_budget."
            yield build_warning("no-budget", message, step.name)


def _check_users(workflow: Workflow, definition: WorkflowDefinition) -> Iterator[Finding]:
    inactive_members = Membership.objects.filter(workspace=workflow.workspace_id, user__is_active=False)
    for step in definition.steps:
        user_ids = [seat.user_id for seat in step.voting_seats if seat.user_id]
        for username in inactive_members.filter(user__in=user_ids).values_list("user__username", flat=True):
            message = f'The participant "{username}" is deactivated, and so never decides. Replace that participant.'
            yield build_warning("inactive-participant", message, step.name)


def _check_required_checks(step: StepDefinition, check_names: Collection[str]) -> Iterator[Finding]:
    for name in step.required_checks:
        if name != ALL_CHECKS and name not in check_names:
            message = (
                f'No repository of this workspace defines the check "{name}", so no task can pass this step. '
                "Add it to a repository's checks, or correct the name."
            )
            yield build_warning("undefined-check", message, step.name)


def _check_completion(definition: WorkflowDefinition) -> Iterator[Finding]:
    final_step = definition.steps[-1]
    if not definition.completes_task(final_step):
        yield build_warning(
            "never-completes",
            "No step completes the task, so a parent would wait for it indefinitely. "
            f'Set complete_task_on_enter on the final step, which is now "{final_step.name}".',
        )
    for step in definition.steps[:-1]:
        if step.complete_task_on_enter:
            message = "complete_task_on_enter acts only on the final step. Make this step the last, or unset it."
            yield build_warning("completion-not-final", message, step.name)


def _find_cycles(definition: WorkflowDefinition, successors: Mapping[UUID, UUID | None]) -> Iterator[list[str]]:
    """Yield the step names of each cycle in the graph `successors`, with the first name repeated at the end."""
    visited_ids: set[UUID] = set()
    for step in definition.steps:
        path: list[UUID] = []
        current_id: UUID | None = step.id
        while current_id in definition.step_indexes and current_id not in visited_ids:
            visited_ids.add(current_id)
            path.append(current_id)
            current_id = successors.get(current_id)
        if current_id in path:
            yield [definition.get_step(step_id).name for step_id in (*path[path.index(current_id) :], current_id)]


def _check_pull_cycles(definition: WorkflowDefinition) -> Iterator[Finding]:
    for names in _find_cycles(definition, {step.id: step.pull_from_step_id for step in definition.steps}):
        message = f"These steps pull from each other in a cycle: {' ← '.join(names)}. Remove one pull."
        yield build_error("pull-cycle", message, names[0])


def _check_unattended_loops(definition: WorkflowDefinition) -> Iterator[Finding]:
    """Follow only the moves taken on success. A cycle through a move guarded by a failure is rework, and ends."""
    successors = {}
    for step in definition.steps:
        approvals = {seat.key: Verdict.APPROVED for seat in step.voting_seats if seat.is_agent}
        tallies = count_decisions(step.voting_seats, approvals)
        context = GuardContext(checks="passed" if step.required_checks else None, tallies=tallies)
        completes_turn = step.starts_agent or find_quorum_move(step, tallies)
        for trigger, fires in ((Trigger.MERGED, step.merge_action), (Trigger.TURN_COMPLETE, completes_turn)):
            decision = evaluate_trigger(definition, step, trigger, context)
            if fires and decision.target and not decision.requires_approval:
                successors[step.id] = decision.target.id
    for names in _find_cycles(definition, successors):
        yield build_warning(
            "unattended-loop",
            f"Agents repeat {' → '.join(names)} without user input, until max_visits stops them. "
            "Guard one of these moves, or require approval for it.",
            names[0],
        )


def _check_reachability(definition: WorkflowDefinition) -> Iterator[Finding]:
    pull_targets: dict[UUID | None, list[StepDefinition]] = {}
    for step in definition.steps:
        if step.wip_limit:
            pull_targets.setdefault(step.pull_from_step_id, []).append(step)
    reachable_ids: set[UUID] = set()
    pending_steps: list[StepDefinition | None] = [
        definition.start_step,
        *(step for step in definition.steps if step.allow_manual_move),
    ]
    while pending_steps:
        if (source := pending_steps.pop()) and source.id not in reachable_ids:
            reachable_ids.add(source.id)
            pending_steps += [definition.get_move_target(source, move) for move in source.get_moves()]
            pending_steps += pull_targets.get(source.id, ())
    for step in definition.steps:
        if step.id not in reachable_ids:
            yield build_warning(
                "unreachable", "No task can reach this step. Add a move to it, or allow manual moves.", step.name
            )


def _check_references(definition: WorkflowDefinition, step: StepDefinition) -> Iterator[Finding]:
    for field, step_id in step.get_references():
        if step_id not in definition.step_indexes:
            message = f"{field}: {step_id} is not a step of this workflow. Choose another step."
            yield build_error("dangling-step", message, step.name)


def _check_gates(definition: WorkflowDefinition, step: StepDefinition) -> Iterator[Finding]:
    if step.auto_advance_requires_signal and definition.style == "office":
        message = "Office agents cannot signal. Unset auto_advance_requires_signal, or use the kanban style."
        yield build_error("signal-in-office", message, step.name)
    advances = any(not move.requires_approval and not move.quorum for move in step.get_moves(Trigger.TURN_COMPLETE))
    has_named_check = any(name != ALL_CHECKS for name in step.required_checks)
    if step.starts_agent and advances and not (step.auto_advance_requires_signal or has_named_check):
        gates = "a check or approval" if definition.style == "office" else "the completion signal, a check or approval"
        message = f"The task advances whenever its agent ends a turn, even with unfinished work. Require {gates}."
        if step.required_checks:
            message += f' "{ALL_CHECKS}" requires nothing of a repository that has no checks, so name the check.'
        yield build_warning("no-gate", message, step.name)


def _check_merging(definition: WorkflowDefinition, step: StepDefinition) -> Iterator[Finding]:
    """A user can merge an open task on any step, so the merge triggers are valid without `merge_to_base`."""
    if definition.completes_task(step):
        for trigger in filter(step.get_actions, (Trigger.MERGED, Trigger.MERGE_FAILED)):
            message = f"{trigger} never fires, because this step completes the task. Merge on an earlier step."
            yield build_warning("merge-trigger-never-fires", message, step.name)
        return
    if not step.merge_action:
        return
    turn_moves = list(step.get_moves(Trigger.TURN_COMPLETE))
    if step.starts_agent and any(not move.requires_approval for move in turn_moves):
        message = (
            "merge_to_base waits for the agent's turn, after which on_turn_complete moves the task unmerged. "
            "Put merge_to_base on a step of its own."
        )
        yield build_warning("merge-skipped", message, step.name)
    elif not turn_moves and not any(step.get_moves(Trigger.MERGED)):
        message = "The task stays on this step after merge_to_base has succeeded. Add a move to on_merged."
        yield build_warning("merge-without-move", message, step.name)
    if step.get_actions(Trigger.MERGE_FAILED) and not turn_moves and not any(step.get_moves(Trigger.MERGE_FAILED)):
        message = (
            "A failed merge is not repeated, because merge_to_base runs only on entry. "
            "Add a move to on_merge_failed, or remove its actions to send the task back to its agent."
        )
        yield build_warning("merge-not-repeated", message, step.name)


def _check_pull_request(definition: WorkflowDefinition, step: StepDefinition) -> Iterator[Finding]:
    if step.merges_pull_request and not definition.opens_pull_request:
        message = (
            "No step opens a pull request, so merge_pull_request waits until a user does. "
            "Add create_pull_request to this step or an earlier one."
        )
        yield build_warning("merge-without-pull-request", message, step.name)


def _check_external_triggers(definition: WorkflowDefinition, step: StepDefinition) -> Iterator[Finding]:
    for trigger in filter(step.get_actions, step.events):
        if trigger != Trigger.HEARTBEAT and any(action.cadence_seconds for action in step.get_actions(trigger)):
            message = f"cadence_seconds has no effect in {trigger}. Move that action to on_heartbeat."
            yield build_warning("cadence-without-heartbeat", message, step.name)
        if not TRIGGER_SPECS[trigger].is_external:
            continue
        if definition.completes_task(step):
            message = f"{trigger} never fires, because this step completes the task. Use an earlier step."
            yield build_warning("trigger-never-fires", message, step.name)
        elif trigger == Trigger.APPROVAL_RESOLVED and not step.requires_approval:
            message = f"{trigger} never fires, because no move of this step has requires_approval."
            yield build_warning("trigger-never-fires", message, step.name)
        # After a merge on the code host, no gate can keep the work from its base.
        for move in () if trigger == Trigger.PR_MERGED else step.get_moves(trigger):
            target = None if move.requires_approval or move.guard else definition.get_move_target(step, move)
            if target and (gated_step := find_skipped_gate(definition, step, target)):
                message = (
                    f'A move of {trigger} skips the checks, the approval or the quorum of "{gated_step.name}". '
                    "Choose another target, or require approval for it."
                )
                yield build_warning("trigger-skips-gate", message, step.name)


def _check_ineffective_settings(definition: WorkflowDefinition, step: StepDefinition) -> Iterator[Finding]:
    actions = (action for trigger in step.events for action in step.get_actions(trigger))
    prompts_reviewers = step.review_requests and not step.starts_agent
    prompts_own_agent = any(isinstance(action, AutoStartAgent) for action in actions)
    if step.prompt.strip() and not prompts_reviewers and not prompts_own_agent:
        message = "The prompt is sent only if a user starts the agent. Add auto_start_agent to on_enter."
        yield build_warning("unsent-prompt", message, step.name)
    if step.pull_from_step_id and not step.wip_limit:
        yield build_warning("pull-without-limit", "A step pulls tasks only if it has a wip_limit. Set one.", step.name)
    elif step.pull_from_step_id in definition.step_indexes and not definition.get_pull_source(step):
        message = "No task is pulled from a step with required_checks, an approval or a quorum. Pull from another step."
        yield build_warning("pull-from-gate", message, step.name)
    for move in step.get_moves():
        is_dangling = isinstance(move, MoveToStep) and move.step_id not in definition.step_indexes
        if not is_dangling and not definition.get_move_target(step, move):
            message = "A move has no effect, because its target is out of range or is this step. Choose another step."
            yield build_warning("move-to-nowhere", message, step.name)
    for trigger in step.events:
        for guard in filter(None, (move.guard for move in step.get_moves(trigger))):
            if guard.checks and not (step.required_checks and trigger == Trigger.TURN_COMPLETE):
                message = "A checks guard matches only in on_turn_complete, on a step with required_checks."
            elif guard.children and trigger != Trigger.CHILDREN_COMPLETED:
                message = "A children guard matches only in on_children_completed."
            elif guard.blockers and trigger != Trigger.TURN_COMPLETE:
                message = "The guard `blockers: true` matches only in on_turn_complete."
            else:
                continue
            yield build_warning("guard-never-holds", f"A move of {trigger} can never fire. {message}", step.name)


def _check_saved_prompts(prompt: str, saved_prompt_names: Collection[str], step: str = "") -> Iterator[Finding]:
    names = dict.fromkeys(f"@{name}" for name in SAVED_PROMPT.findall(prompt) if name not in saved_prompt_names)
    if names:
        listed_names = ", ".join(list(names)[:10]) + (" and more" if len(names) > 10 else "")
        message = (
            f"No saved prompt is named {listed_names}, so that text is sent unexpanded. Add it under Saved prompts."
        )
        yield build_warning("missing-saved-prompt", message, step)
