"""Signal receivers. Every saved or deleted task passes through them, so a bare `save()` acts like a command."""

from typing import Any

from django.db import transaction
from django.db.models.signals import post_delete, post_save, pre_delete
from django.dispatch import receiver

from kandev.core import pubsub
from tasks.lifecycle.maintenance import cascades
from tasks.lifecycle.rules import state_changes
from tasks.lifecycle.rules.flush import flush_pending_work
from tasks.models import Task
from tasks.unit_of_work import UnitOfWork, before_commit, begin_unit_of_work, get_pending_work
from workflows.engine.triggers import Trigger
from workflows.models import Workflow, WorkflowStep

_FIELDS_THAT_AFFECT_THE_PARENT = {"finished_at", "archived_at", "is_ephemeral", "parent_id"}


@receiver(post_save, sender=Task)
def handle_task_saved(instance: Task, created: bool, raw: bool, **_: Any) -> None:
    if raw:
        return
    previous_values: dict[str, Any] = (
        {"finished_at": None} if created and instance.is_terminal else instance.previous_values
    )
    state_changes.apply_save_effects(instance, previous_values)
    if _FIELDS_THAT_AFFECT_THE_PARENT & previous_values.keys():
        # Schedule `tasks.jobs.evaluate_parent` whatever the siblings' states are: the job reads committed rows.
        for parent_id in (instance.parent_id, previous_values.get("parent_id")):
            if parent_id:
                get_pending_work().parent_ids_to_evaluate.add(parent_id)


@receiver(pre_delete, sender=Task)
def lock_workspace_before_delete(instance: Task, **_: Any) -> None:
    """The workspace's lock must be taken before any row lock, or two transactions could deadlock."""
    with begin_unit_of_work(instance.workspace_id):
        pass


@receiver(post_delete, sender=Task)
def handle_task_deleted(instance: Task, **_: Any) -> None:
    with begin_unit_of_work(instance.workspace_id) as unit:
        state_changes.apply_delete_effects(instance)
        if instance.parent_id:
            unit.pending.parent_ids_to_evaluate.add(instance.parent_id)


@receiver(post_save, sender=Workflow)
@receiver(post_save, sender=WorkflowStep)
def handle_workflow_saved(instance: Workflow | WorkflowStep, **_: Any) -> None:
    """An import inserts its steps in bulk, and then saves their workflow."""
    if isinstance(instance, Workflow) or Trigger.HEARTBEAT in (instance.events or ()):
        pubsub.publish([pubsub.Topic.HEARTBEAT_STEPS])


@receiver(before_commit)
def handle_before_commit(unit: UnitOfWork, **_: Any) -> None:
    continues_cascade = unit.cascade_id is not None
    flush_pending_work(unit)
    if (cascade_id := unit.cascade_id) and not continues_cascade:
        transaction.on_commit(lambda: cascades.continue_cascade(cascade_id), robust=True)
