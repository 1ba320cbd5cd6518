"""Rows in the schema of `0001_initial`, with the values that its release wrote, migrated to the current schema."""

from uuid import uuid4

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from tasks.models import Operation, Run, StepVisit, Task, TaskEvent, TaskRepository, TaskSession
from tests.factories import RepositoryFactory, create_workflow

pytestmark = pytest.mark.slow

PENDING_ENTRY = {"on_enter": True, "start": None}
MOVE_FIELDS = {"workflow_id": str(uuid4()), "step_id": str(uuid4()), "hold": "approval", "ends_turn": True}
MOVE_FIELDS |= {"on_enter": True, "note": "why"}
WIP_SLOT = uuid4()
VISIT_NUMBER = 3
DEFAULT_VISIT = {
    **dict.fromkeys(["pending_entry", "pending_move", "wip_slot"]),
    **dict.fromkeys(["is_prompted", "is_turn_complete_due", "requires_new_signal"], False),
    **dict.fromkeys(["session_mode", "stop_reason"], ""),
}
# The old `Task` fields, and the expected `StepVisit` fields. Each of them alone must create a row.
VISIT_CASES = [
    ({"pending_entry": PENDING_ENTRY}, {"pending_entry": PENDING_ENTRY}),
    ({"pending_move": {**MOVE_FIELDS, "why": "Text."}}, {"pending_move": {**MOVE_FIELDS, "reason": "Text."}}),
    ({"slot": WIP_SLOT}, {"wip_slot": WIP_SLOT}),
    ({"prompted_visit": VISIT_NUMBER}, {"is_prompted": True}),
    ({"turn_complete_due": True}, {"is_turn_complete_due": True}),
    ({"signal_again": True}, {"requires_new_signal": True}),
    ({"session_mode": "careful"}, {"session_mode": "careful"}),
    ({"halt": "Stopped.", "prompted_visit": VISIT_NUMBER - 1}, {"stop_reason": "Stopped."}),
]
# The old name, the new name and a value.
RENAMED_TASK_FIELDS = [
    ("entries", "visit_counts", {"step": 4}),
    ("unattended_entries", "unattended_visit_counts", {"step": 2}),
    ("unattended_prompts", "unattended_prompt_count", 5),
    ("unattended_tasks", "unattended_task_count", 6),
    ("forgiven_tokens", "budget_baseline_tokens", 700),
    ("forgiven_cost", "budget_baseline_cost", 0.5),
    ("inherits_files", "shares_parent_worktree", True),
]
LIMIT_KINDS_BY_BRAKE = {
    "": "",
    'It has entered "Review" 10 times with no person acting.': "visits",
    "It has taken 100 prompts with no person acting.": "prompts",
    "This tree of tasks has used up the workspace's budget.": "budget",
    "Agents have created 200 tasks under one root with no person acting.": "tasks",
    "Kandev failed on it, and its log says why: KeyError('It has taken ').": "internal_error",
}
NEW_OPERATION_IDS = {
    "held:1:1:failed": "held:1:1:failed",
    "held:2:1:was cancelled": "held:2:1:cancelled",
    "held:3:0:was archived unfinished": "held:3:0:archived",
    "held:4:0:was deleted": "held:4:0:deleted",
    "other:was deleted": "other:was deleted",
}


def migrate_tasks(*target, **options):
    call_command("migrate", "tasks", *target, verbosity=0, **options)


class OldDatabase:
    """Inserts rows through the models of `0001_initial`."""

    def __init__(self, workflow):
        self.workflow, self.step_id = workflow, workflow.steps.get().id
        self.apps = MigrationLoader(connection).project_state(("tasks", "0001_initial")).apps

    def insert_row(self, model_name, **fields):
        return self.apps.get_model("tasks", model_name).objects.create(**fields).id

    def insert_task(self, **fields):
        task_id = uuid4()
        fields |= {"workspace_id": self.workflow.workspace_id, "workflow_id": self.workflow.id}
        return self.insert_row(
            "Task", id=task_id, root_id=task_id, workflow_step_id=self.step_id, visit=VISIT_NUMBER, **fields
        )


@pytest.fixture
def old_database(transactional_db):
    database = OldDatabase(create_workflow({}))
    try:
        # 0003 and 0006 are irreversible, but change only rows, and the tables are empty.
        for data_migration, previous_migration in (("0006", "0005"), ("0003", "0002")):
            migrate_tasks(data_migration)
            migrate_tasks(previous_migration, fake=True)
        migrate_tasks("0001")
        yield database
    finally:
        migrate_tasks()


def test_task_fields_are_renamed_or_moved_to_visits_and_repository_links(old_database):
    insert_task = old_database.insert_task
    repository = RepositoryFactory(workspace=old_database.workflow.workspace)
    expected_visits = {insert_task(**old_fields): new_fields for old_fields, new_fields in VISIT_CASES}
    backlog_id = insert_task(prompted_visit=VISIT_NUMBER - 1)
    renamed_id = insert_task(**{old_name: value for old_name, _, value in RENAMED_TASK_FIELDS})
    expected_limits = {insert_task(brake=text): (text, kind) for text, kind in LIMIT_KINDS_BY_BRAKE.items()}
    base_branches = {insert_task(repository_id=repository.id, base_branch=name): name for name in ("", "release")}

    migrate_tasks()

    tasks = Task.objects.in_bulk()
    assert StepVisit.objects.count() == len(VISIT_CASES)
    for task_id, expected_fields in expected_visits.items():
        visit = tasks[task_id].current_visit
        assert (visit.task_id, visit.number, visit.step_id) == (task_id, VISIT_NUMBER, old_database.step_id)
        assert {name: getattr(visit, name) for name in DEFAULT_VISIT} == DEFAULT_VISIT | expected_fields
    assert tasks[backlog_id].visit_row_id is None
    assert Task.objects.filter(visit_row__pending_entry__isnull=False).count() == 1  # None is SQL NULL, not JSON null.
    assert Task.objects.get(has_pending_entry=True) == Task.objects.get(visit_row__pending_entry__isnull=False)
    assert Task.objects.filter(visit_row__pending_move__isnull=False).count() == 1
    for _, new_name, value in RENAMED_TASK_FIELDS:
        assert getattr(tasks[renamed_id], new_name) == value
    for task_id, expected_limit in expected_limits.items():
        assert (tasks[task_id].limit_reason, tasks[task_id].limit_kind) == expected_limit
    assert set(TaskRepository.objects.values_list("task", "repository", "base_branch")) == {
        (task_id, repository.id, name) for task_id, name in base_branches.items()
    }


def test_actor_names_operation_ids_and_json_keys_are_converted(old_database):
    insert_row, workspace_id = old_database.insert_row, old_database.workflow.workspace_id
    task_id, agent_task_id, run_id = old_database.insert_task(), old_database.insert_task(), str(uuid4())
    agent_name = f"agent of {str(agent_task_id)[:8]}"
    expected_actors = {
        (workspace_id, "kandev"): ("system", None),
        (workspace_id, "alice"): ("person", None),
        (workspace_id, "alice's agent"): ("agent", None),
        (workspace_id, agent_name): ("agent", agent_task_id),
        (workspace_id, f"agent of {str(uuid4())[:8]}"): ("agent", None),  # Its task was deleted.
        (uuid4(), agent_name): ("agent", None),  # The same id prefix in another workspace.
    }
    for event_workspace_id, actor in expected_actors:
        insert_row("TaskEvent", task_id=task_id, workspace_id=event_workspace_id, kind="edited", actor=actor)
    for operation_id in NEW_OPERATION_IDS:
        insert_row("Operation", id=operation_id, task_id=task_id)
    metadata_cases = [
        ({"folder": "/project", "briefed": False}, {"working_directory": "/project", "has_context": False}),
        ({"forgotten": run_id, "cost": 0.5}, {"forgotten_run_id": run_id, "cost": 0.5}),
        ({"forgotten": None}, {"forgotten_run_id": None}),
        ({"mode": "folder"}, {"mode": "folder"}),
        ({}, {}),
    ]
    expected_metadata = {
        insert_row("TaskSession", task_id=agent_task_id, metadata=old_metadata, catalog_read=True): new_metadata
        for old_metadata, new_metadata in metadata_cases
    }
    for number, payload in enumerate([{"announced": True, "interrupts": False}, {"repeated": True}]):
        insert_row("Run", task_id=task_id, number=number, visit=1, step_id=old_database.step_id, payload=payload)

    migrate_tasks()

    assert {
        (event.workspace_id, event.actor): (event.actor_kind, event.actor_task_id) for event in TaskEvent.objects.all()
    } == expected_actors
    assert set(Operation.objects.values_list("id", flat=True)) == set(NEW_OPERATION_IDS.values())
    assert dict(TaskSession.objects.filter(has_listed_tools=True).values_list("id", "metadata")) == expected_metadata
    assert [run.payload for run in Run.objects.all()] == [
        {"fired_turn_start": True, "interrupts": False},
        {"repeated": True},
    ]
