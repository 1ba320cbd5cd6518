"""What an agent may not move a task past: an approval, a required check, an open question or a brake."""

from kandev.core.errors import Forbidden
from tasks.lifecycle.store.loaders import get_definition, get_step
from tasks.lifecycle.store.questions import get_blocking_question
from tasks.lifecycle.store.repositories import has_checks
from tasks.models import Task
from workflows.engine.definitions import ALL_CHECKS, StepDefinition, WorkflowDefinition
from workflows.engine.transitions import find_skipped_gate


def validate_agent_move(task: Task, definition: WorkflowDefinition, target: StepDefinition) -> None:
    if definition.id == task.workflow_id:
        _validate_exit(task, target)
    else:
        _validate_exit(task, None)
        validate_agent_placement(task, definition, target)


def validate_agent_completion(task: Task) -> None:
    _validate_exit(task, None)


def validate_agent_placement(task: Task, definition: WorkflowDefinition, target: StepDefinition | None) -> None:
    """A task that is new to a workflow skips every step from the start step to `target`, or to the end if none."""
    _reject_skipped_gate(find_skipped_gate(definition, definition.start_step, target, has_checks=has_checks(task)))


def require_no_brake(task: Task) -> None:
    if task.limit_kind:
        raise Forbidden(f"The task is parked until a person releases it. {task.limit_reason}")


def _validate_exit(task: Task, target: StepDefinition | None) -> None:
    if get_blocking_question(task):
        raise Forbidden("The task has an open question, and nothing moves until it is answered.")
    require_no_brake(task)
    _reject_skipped_gate(find_skipped_gate(get_definition(task), get_step(task), target, has_checks=has_checks(task)))


def _reject_skipped_gate(step: StepDefinition | None) -> None:
    if step:
        checks = (
            "the required checks"
            if ALL_CHECKS in step.required_checks
            else f"the checks {', '.join(step.required_checks)}"
        )
        gate = "a person's approval" if step.requires_approval else checks
        if step.quorums:
            raise Forbidden(f'That would skip the decisions of the participants of the step "{step.name}".')
        raise Forbidden(
            f'That would skip {gate} on the step "{step.name}". '
            "The workflow moves the task on when its agent calls step_complete_kandev there."
        )
