"""A tree's cost, which every interface reports alike."""

import pytest

from tasks import lifecycle
from tasks.models import Task
from tests.api.client import Api
from tests.board.html_page import get_page
from tests.factories import TaskFactory, build_user_actor
from tests.mcp_gateway.clients import InProcessClient


@pytest.fixture
def root(workflow):
    """It costs $1, and so does each of its three children. "Middle" has a child that costs $20."""
    root = TaskFactory(workflow=workflow, title="Root")
    middle = TaskFactory(parent=root, title="Middle")
    lifecycle.archive_task(TaskFactory(parent=root, title="Archived"), build_user_actor())
    TaskFactory(parent=root, title="Ephemeral", is_ephemeral=True)
    Task.objects.update(cost=1, tokens=10)
    Task.objects.filter(id=TaskFactory(parent=middle, title="Leaf").id).update(cost=20, tokens=200)
    return root


def test_card_and_page_show_the_subtree_total_and_each_share(client, workflow, root):
    board_text = get_page(client, f"/boards/{workflow.id}").text
    assert all(cost in board_text for cost in ("$24.00", "$21.00", "$20.00"))
    text = get_page(client, f"/tasks/{root.id}").text
    assert "Cost $24.00 with subtasks, $1.00 its own Tokens 240 with subtasks, 10 its own" in text
    assert "Middle Waiting $21.00 with subtasks, $1.00 its own Leaf Not started $20.00 Archived" in text


def test_tokens_are_shown_for_an_agent_that_reports_no_cost(client, workflow, root):
    Task.objects.update(cost=0)
    assert "240 tokens" in get_page(client, f"/boards/{workflow.id}").text
    assert "Tokens: 210 with subtasks, 10 its own" in get_page(client, f"/tasks/{root.id}").text


def test_rest_and_mcp_report_the_same_totals_and_shares(user, workflow, root):
    expected = {"Root": (1, 24), "Middle": (1, 21), "Ephemeral": (1, 1), "Leaf": (20, 20)}
    usage = Api.for_member(workflow.workspace)("GET", f"/tasks/{root.children.get(title='Middle').id}/usage")
    assert (usage["task"]["cost"], usage["subtree"]["cost"], usage["tree"]["cost"]) == (1, 21, 24)
    rest_costs = {node["title"]: (node["cost"], node["total_cost"]) for node in usage["nodes"]}
    assert rest_costs == {**expected, "Archived": (1, 1)}
    tasks = InProcessClient.as_user(user).call_tool("list_tasks", workflow_id=str(workflow.id))["tasks"]
    assert {task["title"]: (task["own_cost"], task["total_cost"]) for task in tasks} == expected
    session_client = InProcessClient.as_user(user, "task")
    assert (
        session_client.call_tool("list_related_tasks", task_id=str(root.id), verbose=True)["task"]["total_cost"] == 24
    )
