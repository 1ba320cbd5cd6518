"""Edge cases of attached sessions. test_stdio.py covers the normal path."""

import pytest
from asgiref.sync import async_to_sync, sync_to_async

from kandev.core import thread_pool
from mcp_gateway import attached_session
from mcp_gateway.attached_session import CHECK_NOTES, CheckState
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Mode
from tasks import authentication, lifecycle
from tasks.lifecycle.dispatch.heartbeat import renew_heartbeat
from tasks.schemas.requests import Reply
from tests.factories import DONE, WORK, RepositoryFactory, TaskFactory, build_user_actor, create_workflow


@pytest.fixture
def task(workspace):
    repository = RepositoryFactory(workspace=workspace, checks={"tests": "true"})
    workflow = create_workflow({**WORK, "required_checks": ["tests"]}, DONE, workspace=workspace)
    return TaskFactory(workflow=workflow, repositories=[{"repository_id": repository.id}], start_agent=False)


@pytest.fixture
def call_tool(task, member, tmp_path, monkeypatch):
    # Database work stays on this thread, because no other thread can see the test's transaction.
    monkeypatch.setattr(
        thread_pool, "run_in_database_thread", lambda function, *arguments: sync_to_async(function)(*arguments)
    )
    session = attached_session.AttachedSession(
        McpPrincipal.from_principal(authentication.build_agent_principal(member), Mode.TASK),
        build_user_actor(),
        task.id,
        tmp_path,
    )

    def call_tool(name, **arguments):
        return async_to_sync(session.call_tool)(f"{name}_kandev", arguments)

    assert call_tool("list_related_tasks")["prompts"]
    return call_tool


def test_checks_that_exceed_the_timeout_return_the_running_note(call_tool, monkeypatch):
    renew_heartbeat()
    monkeypatch.setattr(attached_session, "CHECK_TIMEOUT_SECONDS", 0.1)
    reply = call_tool("step_complete", summary="Done.")
    assert (reply["accepted"], reply["note"]) == (True, CHECK_NOTES[CheckState.RUNNING])


def test_checks_without_a_runner_return_the_no_runner_note(call_tool):
    assert call_tool("step_complete", summary="Done.")["note"] == CHECK_NOTES[CheckState.NO_RUNNER]


def test_an_answer_is_delivered_in_a_later_tool_result(call_tool, task):
    question = call_tool("ask_user_question", questions=[{"prompt": "Which colour?"}])
    assert "later tool result" in question["note"]
    reply = Reply(answers=[{"question_id": "q1", "custom_text": "Blue."}])
    lifecycle.answer_question(question["pending_id"], build_user_actor(), reply)
    assert "Blue." in call_tool("list_workspaces")["prompts"][0]


def test_starting_a_launched_agent_ends_the_attached_session(call_tool, task):
    lifecycle.start_task(task, build_user_actor())
    assert call_tool("update_task", task_id="self", title="Mine") == {"error": attached_session.SESSION_ENDED_MESSAGE}


def test_deleting_the_attached_task_returns_the_tool_result(call_tool, task):
    assert call_tool("delete_task", task_id="self") == {"deleted": task.id}


def test_a_signal_is_accepted_as_the_first_call_after_reattaching(call_tool, task, tmp_path):
    lifecycle.attach_session(task, build_user_actor(), tmp_path)
    assert call_tool("step_complete", summary="Done.")["note"] == CHECK_NOTES[CheckState.NO_RUNNER]
