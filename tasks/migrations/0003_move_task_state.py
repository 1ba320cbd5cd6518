"""Move per-visit state and repositories out of `Task`, and replace the sentences that were state with enum values."""

from collections import defaultdict
from itertools import batched
from typing import Any

from django.db import migrations
from django.db.models import F, OuterRef, Q, Subquery, Value
from django.db.models.functions import Replace

type HistoricalApps = Any  # With `Apps`, django-stubs would check these models against the current fields.

BATCH_SIZE = 500
LIMIT_KINDS_BY_PREFIX = {
    "It has entered ": "visits",
    "It has taken ": "prompts",
    "This tree of tasks has used up ": "budget",
    "Agents have created ": "tasks",
}
PREDECESSOR_FAILURES = {"was cancelled": "cancelled", "was archived unfinished": "archived", "was deleted": "deleted"}
SESSION_METADATA_KEYS = {"folder": "working_directory", "briefed": "has_context", "forgotten": "forgotten_run_id"}


def rename_keys(mapping: dict[str, object] | None, new_names: dict[str, str]) -> dict[str, object] | None:
    return mapping and {new_names.get(key, key): value for key, value in mapping.items()}


def move_visits(apps: HistoricalApps, schema_editor: object) -> None:
    Task, StepVisit = apps.get_model("tasks", "Task"), apps.get_model("tasks", "StepVisit")
    has_state = Q(pending_entry__isnull=False) | Q(pending_move__isnull=False) | Q(slot__isnull=False)
    has_state |= Q(prompted_visit=F("visit")) | Q(turn_complete_due=True) | Q(signal_again=True)
    has_state |= ~Q(session_mode="") | ~Q(halt="")
    for tasks in batched(Task.objects.filter(has_state).iterator(BATCH_SIZE), BATCH_SIZE):
        StepVisit.objects.bulk_create(
            StepVisit(
                task_id=task.id,
                number=task.visit,
                step_id=task.workflow_step_id,
                pending_entry=task.pending_entry,
                pending_move=rename_keys(task.pending_move, {"why": "reason"}),
                wip_slot=task.slot,
                is_prompted=task.prompted_visit == task.visit,
                is_turn_complete_due=task.turn_complete_due,
                requires_new_signal=task.signal_again,
                session_mode=task.session_mode,
                stop_reason=task.halt,
            )
            for task in tasks
        )
    Task.objects.filter(has_state).update(
        visit_row=Subquery(StepVisit.objects.filter(task=OuterRef("id")).values("id"))
    )


def move_repositories(apps: HistoricalApps, schema_editor: object) -> None:
    Task, TaskRepository = apps.get_model("tasks", "Task"), apps.get_model("tasks", "TaskRepository")
    rows = Task.objects.filter(repository__isnull=False).values("repository_id", "base_branch", task_id=F("id"))
    TaskRepository.objects.bulk_create((TaskRepository(**row) for row in rows), BATCH_SIZE)


def set_limit_kinds(apps: HistoricalApps, schema_editor: object) -> None:
    parked_tasks = apps.get_model("tasks", "Task").objects.exclude(limit_reason="")
    parked_tasks.update(limit_kind="internal_error")
    for prefix, kind in LIMIT_KINDS_BY_PREFIX.items():
        parked_tasks.filter(limit_reason__startswith=prefix).update(limit_kind=kind)


def set_actor_kinds(apps: HistoricalApps, schema_editor: object) -> None:
    """An agent was named `agent of` and its task id's first 8 digits, or `USER's agent`. A username has no space."""
    Task, events = apps.get_model("tasks", "Task"), apps.get_model("tasks", "TaskEvent").objects
    events.exclude(actor="kandev").update(actor_kind="person")
    events.filter(actor__contains=" ").update(actor_kind="agent")
    task_ids = {
        (workspace_id, f"agent of {str(task_id)[:8]}"): task_id
        for task_id, workspace_id in Task.objects.filter(sessions__isnull=False).values_list("id", "workspace_id")
    }
    event_ids_by_task = defaultdict(list)
    for event_id, *key in events.filter(actor_kind="agent").values_list("id", "workspace_id", "actor").iterator():
        if task_id := task_ids.get(tuple(key)):
            event_ids_by_task[task_id].append(event_id)
    for task_id, event_ids in event_ids_by_task.items():
        for batch in batched(event_ids, BATCH_SIZE):
            events.filter(id__in=batch).update(actor_task_id=task_id)


def rename_operation_ids(apps: HistoricalApps, schema_editor: object) -> None:
    operations = apps.get_model("tasks", "Operation").objects.filter(id__startswith="held:")
    for text, value in PREDECESSOR_FAILURES.items():
        operations.filter(id__endswith=f":{text}").update(id=Replace("id", Value(text), Value(value)))


def rename_json_keys(apps: HistoricalApps, schema_editor: object) -> None:
    for model_name, field, new_names in (
        ("TaskSession", "metadata", SESSION_METADATA_KEYS),
        ("Run", "payload", {"announced": "fired_turn_start"}),
    ):
        rows = apps.get_model("tasks", model_name).objects
        for row_id, value in list(rows.filter(**{f"{field}__has_any_keys": list(new_names)}).values_list("id", field)):
            rows.filter(id=row_id).update(**{field: rename_keys(value, new_names)})


class Migration(migrations.Migration):
    dependencies = [("tasks", "0002_add_visits_and_repositories")]

    operations = [
        migrations.RunPython(move_visits),
        migrations.RunPython(move_repositories),
        migrations.RunPython(set_limit_kinds),
        migrations.RunPython(set_actor_kinds),
        migrations.RunPython(rename_operation_ids),
        migrations.RunPython(rename_json_keys),
    ]
