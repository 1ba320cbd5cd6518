"""Creating tasks from a pasted list."""

import pytest

from tasks.board.task_list import MAX_LISTED_TASKS, parse_task_list
from tasks.models import Task
from tests.board.helpers import get_base_branches
from tests.board.html_page import get_page
from tests.factories import RepositoryFactory, TaskFactory
from tests.support.fake_runner import claim_next_turn, claim_run


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\r\n\r\nb\r\n", {"a": "", "b": ""}),
        ("- a\n* b\n10. c\n2) d\n- [ ] e\n• f\n-\n", dict.fromkeys("abcdef", "")),
        ("-v flag\n1.5 release\n*.py\n[x]y", dict.fromkeys(["-v flag", "1.5 release", "*.py", "[x]y"], "")),
        ("  - a\n    - b\n\n      c\n  - d\ne\n\tf", {"a": "- b\n\n  c", "d": "", "e": "f"}),
    ],
)
def test_lines_become_titles_and_indented_lines_descriptions(text, expected):
    assert {task.title: task.description for task in parse_task_list(text)} == expected


def test_tasks_share_the_forms_settings_and_do_not_start_unless_requested(client, workflow):
    repository = RepositoryFactory(workspace=workflow.workspace, name="api")
    values = {"tasks": "- a\n- b", "priority": "high", "repository_id": repository.id, f"base-{repository.id}": "next"}
    form = get_page(client, f"/boards/{workflow.id}/new-list")
    assert form.submit_button("Create tasks", **values) == "Created 2 tasks."
    assert [(task.title, task.priority, get_base_branches(task)) for task in workflow.tasks.order_by("created_at")] == [
        (title, "high", {"api": "next"}) for title in "ab"
    ]
    assert claim_run() is None


def test_sequence_of_subtasks_runs_one_at_a_time(client, workflow):
    parent = TaskFactory(workflow=workflow)
    form = get_page(client, f"/tasks/{parent.id}/subtask-list")
    form.submit_button("Create tasks", tasks="a\nb\nc", is_sequence="on", start="on")
    first, second, third = parent.children.order_by("title")
    assert [task.dependencies.get().predecessor for task in (second, third)] == [first, second]
    claim_next_turn(first).end()
    assert claim_run() is None
    client.post(f"/tasks/{first.id}/do/move", {"step_id": workflow.steps.get(name="Done").id})
    assert claim_next_turn().task_id == second.id


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (" \n-", "Enter at least one task."),
        ("a\n\n" + "x" * 501, "Line 3. Title: enter 500 characters at most."),
        ("a\n" * (MAX_LISTED_TASKS + 1), "Paste 200 tasks at most. Line 201 is one too many."),
    ],
    ids=["empty", "long title", "too many"],
)
def test_invalid_list_creates_no_task(client, workflow, text, expected_message):
    form = get_page(client, f"/boards/{workflow.id}/new-list")
    assert form.submit_button("Create tasks", 400, tasks=text) == expected_message and not Task.objects.exists()
