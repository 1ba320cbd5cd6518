"""This app's signal, and the receivers that clean up after a delete, including one that bypasses the services."""

import uuid
from typing import Any

from django.db.models import Q
from django.db.models.signals import post_delete, pre_delete
from django.dispatch import Signal, receiver

from workflows.history import TRACKED_MODELS
from workflows.models import AgentProfile, HistoryEntry, Workflow

# Sent with an unsaved `repository`, outside any transaction. `tasks`, which runs git, raises ValidationFailed.
checkout_changing = Signal()


@receiver(pre_delete, sender=AgentProfile)
def renew_revisions_on_profile_delete(instance: AgentProfile, **_: Any) -> None:
    """`on_delete=SET_NULL` changes workflows and steps without calling `save`."""
    Workflow.objects.filter(Q(agent_profile=instance) | Q(steps__agent_profile=instance)).update(revision=uuid.uuid4())


@receiver(pre_delete, sender=Workflow)
def renew_revisions_on_workflow_delete(instance: Workflow, **_: Any) -> None:
    Workflow.objects.filter(subtask_workflow=instance).update(revision=uuid.uuid4())


def delete_history(instance: Any, **_: Any) -> None:
    HistoryEntry.objects.filter(row_id=instance.pk).delete()


for tracked_model in TRACKED_MODELS:
    post_delete.connect(delete_history, sender=tracked_model)
