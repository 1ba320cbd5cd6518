import json
import uuid

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from kandev.core.errors import ApplicationError, NotFound
from mcp_gateway.serializers import PAGE_SIZE
from tasks.models import Message, Task
from tests.factories import DONE, WORK, ProfileFactory, RepositoryFactory, TaskFactory, create_workflow
from tests.mcp_gateway.clients import start_turn

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def get_ids(items):
    return [uuid.UUID(item["id"]) for item in items]


def add_children(parent, count, **fields):
    """Create one child and copy its row in SQL, because the ORM takes seconds to create thousands."""
    inherited_fields = {
        name: getattr(parent, name) for name in ("workspace_id", "workflow_id", "workflow_step_id", "root_id")
    }
    [first] = Task.objects.bulk_create([Task(parent=parent, depth=1, title="Child", **inherited_fields, **fields)])
    columns = ", ".join(f'"{field.column}"' for field in Task._meta.fields if not field.primary_key)
    with connection.cursor() as cursor:
        cursor.executemany(
            f"INSERT INTO tasks_task (id, {columns}) SELECT %s, {columns} FROM tasks_task WHERE id = %s",
            [(uuid.uuid4().hex, first.id.hex) for _ in range(count - 1)],
        )


def test_related_tasks_are_listed_in_each_direction():
    parent = TaskFactory(workflow=create_workflow(WORK, DONE))
    _, agent = start_turn(parent)
    first = TaskFactory(parent=parent)
    second = TaskFactory(parent=parent, blocked_by=[first.id], description="The middle one.")
    third = TaskFactory(parent=parent, blocked_by=[second.id])
    own_result = agent.call_tool("list_related_tasks")
    assert (own_result["parent"], own_result["siblings"], get_ids(own_result["children"])) == (
        None,
        [],
        [first.id, second.id, third.id],
    )
    assert (
        own_result["children"][1]["waiting_on"]["kind"] == "predecessor"
        and "description" not in own_result["children"][1]
    )
    child_result = agent.call_tool("list_related_tasks", task_id=second.id, verbose=True)
    assert (child_result["parent"]["id"], child_result["task"]["description"]) == (str(parent.id), "The middle one.")
    related = [get_ids(child_result[name]) for name in ("siblings", "blockers", "blocked_by")]
    assert related == [[first.id, third.id], [first.id], [third.id]]
    with pytest.raises(NotFound):
        agent.call_tool("list_related_tasks", task_id=TaskFactory().id)


def test_related_tasks_are_paged_without_a_gap():
    parent = TaskFactory(workflow=create_workflow(WORK, DONE))
    _, agent = start_turn(parent)
    add_children(parent, PAGE_SIZE + 3)
    first = agent.call_tool("list_related_tasks")
    second = agent.call_tool("list_related_tasks", page=first["next_page"])
    assert sorted(get_ids(first["children"] + second["children"])) == sorted(
        parent.children.values_list("id", flat=True)
    )
    assert first["totals"] == {"children": PAGE_SIZE + 3} and "next_page" not in second


@pytest.mark.slow
def test_related_tasks_query_count_and_result_size_are_bounded_with_10000_children():
    parent = TaskFactory(workflow=create_workflow(WORK, DONE))
    _, agent = start_turn(parent)
    add_children(parent, 30, summary="x" * 50_000)
    with CaptureQueriesContext(connection) as small_capture:
        agent.call_tool("list_related_tasks")
    query_count = len(small_capture)
    add_children(parent, 9_970)
    with CaptureQueriesContext(connection) as large_capture:
        result = agent.call_tool("list_related_tasks")
    assert (len(large_capture), result["totals"]) == (query_count, {"children": 10_000}) and len(
        json.dumps(result)
    ) < 25_000


def test_list_tools_return_only_rows_of_the_callers_workspaces(workspace, external):
    workflow, foreign = create_workflow(WORK, DONE, workspace=workspace), create_workflow({})
    task, failed = TaskFactory(workflow=workflow), TaskFactory(workflow=workflow, state="FAILED")
    assert get_ids(external.call_tool("list_workspaces")["workspaces"]) == [workspace.id]
    assert get_ids(external.call_tool("list_workflows", workspace_id=workspace.id)["workflows"]) == [workflow.id]
    steps = external.call_tool("list_workflow_steps", workflow_id=workflow.id)["steps"]
    assert [step["name"] for step in steps] == ["s0", "s1"] and steps[0]["events"] == WORK["events"]
    assert get_ids(external.call_tool("list_tasks", workflow_id=workflow.id)["tasks"]) == [task.id, failed.id]
    assert get_ids(external.call_tool("list_tasks", workflow_id=workflow.id, state="FAILED")["tasks"]) == [failed.id]
    with pytest.raises(NotFound):
        external.call_tool("list_tasks", workflow_id=foreign.id)


def test_a_list_longer_than_one_page_returns_next_page(workspace, external):
    parent = TaskFactory(workflow=create_workflow({}, workspace=workspace))
    add_children(parent, PAGE_SIZE)
    first = external.call_tool("list_tasks", workflow_id=parent.workflow_id)
    last = external.call_tool("list_tasks", workflow_id=parent.workflow_id, page=first["next_page"])
    assert (len(first["tasks"]), len(last["tasks"]), last["total"]) == (PAGE_SIZE, 1, PAGE_SIZE + 1)
    assert "next_page" not in last


def test_agents_and_repositories_are_listed_without_commands_or_secrets(workspace, config):
    ProfileFactory(name="Careful", command=["agent", "--key=hidden"], env_vars={"KEY": "hidden"})
    RepositoryFactory(workspace=workspace, checks={"tests": "make hidden"})
    agents, repositories = (
        config.call_tool("list_agents"),
        config.call_tool("list_repositories", workspace_id=workspace.id),
    )
    assert agents["agents"][-1]["name"] == "Careful" and repositories["repositories"][0]["check_names"] == ["tests"]
    assert "hidden" not in json.dumps([agents, repositories])


def create_conversation(*contents):
    task = TaskFactory(workflow=create_workflow(WORK, DONE))
    turn, agent = start_turn(task)
    Message.objects.bulk_create(
        Message(task=task, session_id=turn.claim.session_id, role="agent", content=text) for text in contents
    )
    return agent, lambda **arguments: agent.call_tool("get_task_conversation", task_id="self", **arguments)


def test_a_conversation_starts_at_the_latest_message_and_pages_in_both_directions():
    agent, read_conversation = create_conversation(*"abcde")
    latest = read_conversation(limit=2)
    earlier = read_conversation(limit=2, before=latest["messages"][0]["id"])
    later = read_conversation(limit=3, after=earlier["messages"][0]["id"])
    pages = [
        ("".join(message["content"] for message in page["messages"]), page["has_more"])
        for page in (latest, earlier, later)
    ]
    assert pages == [("de", True), ("bc", True), ("cde", False)]
    assert [session["id"] for session in agent.call_tool("list_task_sessions", task_id="self")["sessions"]] == [
        latest["session_id"]
    ]
    with pytest.raises(ApplicationError, match="before: this conversation has no message"):
        read_conversation(before=uuid.uuid4())
    with pytest.raises(NotFound, match="has no session"):
        read_conversation(session_id=uuid.uuid4())


def test_long_messages_are_truncated_unless_limit_is_1():
    _, read_conversation = create_conversation(*["x" * 30_000] * 100)
    result = read_conversation(limit=100)
    assert len(json.dumps(result)) < 50_000 and result["has_more"]
    assert result["messages"][-1]["content"].endswith("[28000 more characters]")
    assert len(read_conversation(limit=1)["messages"][0]["content"]) == 30_000
