"""The documents of office mode: written through MCP, and read through MCP, REST and the task page."""

import pytest

from kandev.core.errors import Conflict, Forbidden, NotFound
from tasks import lifecycle
from tasks.lifecycle.commands import documents
from tasks.models import TaskDocument
from tests.api.client import Api
from tests.factories import AUTO_START, TaskFactory, build_user_actor, create_workflow
from tests.mcp_gateway.clients import start_turn
from tests.support.fake_runner import list_events

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def start_office_task(**fields):
    task = TaskFactory(**(fields or {"workflow": create_workflow({"events": AUTO_START}, style="office")}))
    return task, start_turn(task)[1]


def test_a_document_is_replaced_by_key_and_is_readable_in_every_interface(client, monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENTS_PER_TASK", 2)
    task, agent = start_office_task()
    agent.call_tool("write_task_document", document_key="spec/1", content="First.", title="<i>Spec</i>")
    agent.call_tool("write_task_document", document_key="notes", content="Notes.")
    for _ in range(2):
        agent.call_tool("write_task_document", document_key="spec/1", content="**Second** <script>")
    with pytest.raises(Conflict, match="2 documents at most"):
        agent.call_tool("write_task_document", document_key="third", content="Third.")
    with pytest.raises(NotFound, match='no document "third"'):
        agent.call_tool("get_task_document", document_key="third")
    assert len(list_events(task, "document")) == 3
    assert [row["title"] for row in agent.call_tool("list_task_documents")["documents"]] == ["notes", "<i>Spec</i>"]
    assert agent.call_tool("get_task_document", document_key="spec/1")["content"] == "**Second** <script>"

    api = Api.for_member(task.workspace)
    [document] = api("GET", f"/tasks/{task.id}/documents?key=notes")["documents"]
    assert (document["key"], document["content"]) == ("notes", "Notes.")
    client.force_login(api.user)
    assert f'href="/tasks/{task.id}/documents"' in client.get(f"/tasks/{task.id}").text
    html = client.get(f"/tasks/{task.id}/documents", {"key": "spec/1"}).text
    assert "<strong>Second</strong> &lt;script&gt;" in html and "<i>Spec" not in html and "?key=notes" in html

    lifecycle.delete_task(task.id, build_user_actor())
    assert not TaskDocument.objects.exists()


def test_siblings_share_documents_through_their_parent():
    parent, _ = start_office_task()
    (first, first_agent), (_, second_agent) = start_office_task(parent=parent), start_office_task(parent=parent)
    first_agent.call_tool("write_task_document", task_id=str(parent.id), document_key="spec", content="Shared.")
    assert (
        second_agent.call_tool("get_task_document", task_id=str(parent.id), document_key="spec")["content"] == "Shared."
    )
    with pytest.raises(Forbidden):
        second_agent.call_tool("write_task_document", task_id=str(first.id), document_key="spec", content="Other.")
