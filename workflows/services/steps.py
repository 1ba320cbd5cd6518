"""The invariants between a workflow's steps: valid references, no pull cycle, distinct positions, one start step."""

from collections.abc import Sequence
from uuid import UUID

from django.db import transaction
from django.db.models import F

from kandev.core.errors import ValidationFailed
from kandev.core.types import MAX_INTEGER
from workflows.engine.definitions import MAX_STEPS
from workflows.models import Workflow, WorkflowStep
from workflows.participants import validate_reviewers
from workflows.queries import lock_workspace


def prepare_step_save(step: WorkflowStep, *, has_explicit_position: bool) -> None:
    """Validate `step` against its siblings, and update their positions and start flags. Needs a transaction."""
    lock_workspace(step.workflow.workspace_id)
    siblings = list(step.workflow.steps.exclude(id=step.id))
    if len(siblings) >= MAX_STEPS:
        raise ValidationFailed(f"A workflow has {MAX_STEPS} steps at most. Delete a step first.", "workflow_id")
    _validate_references(step, siblings)
    validate_reviewers(step.build_definition(), step.workflow.workspace_id)
    if any(sibling.position >= MAX_INTEGER for sibling in siblings) and (step._state.adding or has_explicit_position):
        for position, sibling in enumerate(siblings):  # The next position would overflow the column.
            sibling.position = position
        WorkflowStep.objects.bulk_update(siblings, ["position"])
    if step._state.adding and not has_explicit_position:
        step.position = max((sibling.position + 1 for sibling in siblings), default=0)
    elif has_explicit_position and any(sibling.position == step.position for sibling in siblings):
        _shift_siblings(step)
    if step.is_start_step:
        step.workflow.steps.exclude(id=step.id).update(is_start_step=False)


def _validate_references(step: WorkflowStep, siblings: Sequence[WorkflowStep]) -> None:
    pull_source_ids = {row.id: row.pull_from_step_id for row in (*siblings, step)}
    for field, step_id in step.build_definition().get_references():
        if step_id not in pull_source_ids:
            raise ValidationFailed(f"{field}: {step_id} is not a step of this workflow.", field)
    source_id = step.pull_from_step_id
    for _ in pull_source_ids:
        if source_id == step.id:
            raise ValidationFailed(
                f"pull_from_step_id: {step.pull_from_step_id} makes steps pull from each other in a cycle. "
                "Choose another step.",
                "pull_from_step_id",
            )
        source_id = pull_source_ids[source_id] if source_id else None


def _shift_siblings(step: WorkflowStep) -> None:
    """Free `step.position` by shifting the steps between it and the step's stored position."""
    steps = step.workflow.steps
    old_position = steps.filter(id=step.id).values_list("position", flat=True).first()
    if old_position is not None and old_position < step.position:
        steps.filter(position__gt=old_position, position__lte=step.position).update(position=F("position") - 1)
    else:
        shifted_steps = steps.filter(position__gte=step.position)
        if old_position is not None:
            shifted_steps = shifted_steps.filter(position__lt=old_position)
        shifted_steps.update(position=F("position") + 1)


def reorder_steps(workflow: Workflow, step_ids: Sequence[UUID]) -> None:
    with transaction.atomic():
        lock_workspace(workflow.workspace_id)
        steps = workflow.steps.in_bulk()
        if sorted(step_ids) != sorted(steps):
            raise ValidationFailed("step_ids: list every step of the workflow exactly once.", "step_ids")
        for position, step_id in enumerate(step_ids):
            steps[step_id].position = position
            steps[step_id].save(update_fields=["position"])
