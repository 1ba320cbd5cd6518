"""No workspace hears of another: every readable URL and MCP tool, for each role in a different workspace.

The tables derive from the URL configuration, the admin's registry and the tool registry, so they include new pages.
tests/test_permissions.py covers writes, and tests/integrations the chat webhook.
"""

import asyncio
import json
import re
from contextlib import closing
from functools import partial
from io import BytesIO
from types import SimpleNamespace

import pytest
from django.contrib import admin
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.utils import quote
from django.contrib.auth.models import Group, User
from django.db import connection
from django.urls import reverse

from kandev.core import thread_pool
from kandev.core.errors import ApplicationError
from mcp_gateway.registry import TOOL_NAME_SUFFIX, TOOLS, Effect, Mode
from tasks import lifecycle
from tasks.actor import Actor
from tasks.api.event_stream import EventStreamEndpoint
from tasks.api.urls import ROUTES
from tasks.attachments.storage import store_file
from tasks.authentication import build_user_principal
from tasks.board import urls as board_urls
from tasks.models import Attachment, Comment, Operation
from tasks.schemas.requests import QuestionItem
from tests.api.client import Api
from tests.factories import (
    DONE,
    WORK,
    ProfileFactory,
    RepositoryFactory,
    TaskFactory,
    WorkspaceFactory,
    create_invitation,
    create_member,
    create_workflow,
)
from tests.mcp_gateway.clients import InProcessClient
from tests.support.fake_runner import claim_next_turn
from tests.teams.helpers import create_client
from workflows.models import ApiToken, CodeHost, SavedPrompt

SEARCH_TERM = "needle"  # In every name of both workspaces.
FOREIGN_MARKER = "zebra"  # In every name of the foreign workspace only.
CALLERS = {"member": {"role": "member"}, "admin": {"role": "admin"}, "staff": {"role": "admin", "is_staff": True}}
# The first segment of a REST path, and the key of the id that follows it.
REST_ID_KEYS = {
    "workspaces": "workspace_id",
    "workflows": "workflow_id",
    "workflow": "step_id",
    "repositories": "repository_id",
    "agent-profiles": "profile_id",
    "tasks": "task_id",
    "comments": "comment_id",
    "pull-requests": "pull_request_id",
    "messages": "message_id",
    "attachments": "attachment_id",
    "task-sessions": "session_id",
}


def populate_workspace(marker, profile):
    """Create a workspace with a row of every model in the admin. Return the rows, and the values of URL arguments."""
    name = f"{marker}-{SEARCH_TERM}"
    workspace = WorkspaceFactory(name=name, default_agent_profile=profile)
    user = create_member(workspace, "admin", username=name)
    workflow = create_workflow({**WORK, "name": name}, DONE, workspace=workspace, name=name, agent_profile=profile)
    task = TaskFactory(workflow=workflow, title=name, description=name, actor=Actor.for_user(user))
    turn = claim_next_turn(task)
    question = lifecycle.ask_question(task, turn.actor, [QuestionItem(prompt=name)])
    repository = RepositoryFactory(workspace=workspace, name=name, local_path=f"/{name}")
    rows = [
        *(workspace, workflow, repository, task, profile, user.memberships.get()),
        *(task.sessions.get(), task.runs.get(), task.events.first()),
        Operation.objects.create(id=name, task=task),
        SavedPrompt.objects.create(workspace=workspace, name=name, content=name),
        create_invitation(user, workspace, name=name)[0],
        ApiToken.issue_token(user, name)[0],
    ]
    for row in rows:
        if row != profile:  # Profiles are shared by all workspaces.
            LogEntry.objects.log_actions(user.id, [row], CHANGE, name)
    arguments = {"workspace_id": workspace.id, "workflow_id": workflow.id, "step_id": task.workflow_step_id}
    arguments |= {"task_id": task.id, "session_id": turn.claim.session_id, "question_id": question.id}
    arguments |= {"repository_id": repository.id, "profile_id": profile.id}
    arguments |= {"message_id": (message := task.messages.get()).id, "seq": message.seq}
    arguments["attachment_id"] = store_file(BytesIO(name.encode()), name, user).id
    Attachment.objects.filter(id=arguments["attachment_id"]).update(task=task)
    arguments["comment_id"] = lifecycle.add_comment(task, Actor.for_user(user), Comment(body=name)).id
    pull_request = task.pull_requests.create(repository_id=repository.id, number=1, step_id=task.id, title=name)
    arguments["pull_request_id"] = pull_request.id
    task.messages.update(attachment=name.encode(), data={"mime_type": "text/plain"})
    return SimpleNamespace(workspace=workspace, rows=rows, arguments=arguments, session_token=turn.claim.token)


def list_board_urls(arguments):
    for pattern in board_urls.urlpatterns:
        # A checkpoint needs git, so any UUID stands for one.
        values = {name: arguments.get(name, arguments["task_id"]) for name in pattern.pattern.converters}
        if "action" not in values:
            yield reverse(f"board:{pattern.name}", kwargs=values)
    for query in (f"q={SEARCH_TERM}", "only=needs", "only=working", f"step={arguments['step_id']}"):
        yield f"/boards/{arguments['workflow_id']}?{query}"


def list_rest_urls(arguments):
    for route in ROUTES:
        if route.method == "GET" and not route.path.startswith("code-hosts"):  # They belong to no workspace.
            path = route.path.format(id=arguments[REST_ID_KEYS[route.path.split("/")[0]]] if "{" in route.path else "")
            yield f"/api/v1/{path}"
            if route.filterset_path:
                yield f"/api/v1/{path}?query={SEARCH_TERM}"
    for path in ("events?after=0&", "attention?", "questions?", "workflows?"):
        yield f"/api/v1/{path}"
        yield f"/api/v1/{path}workspace_id={arguments['workspace_id']}"
    for path in ("events?after=0&", "questions?"):
        yield f"/api/v1/{path}task_id={arguments['task_id']}"


def list_admin_urls(rows):
    yield from ("/admin/", "/admin/workflows/workflow/import/", f"/admin/search/?s={SEARCH_TERM}&extended=1")
    for row in rows:
        model = row._meta
        url = f"/admin/{model.app_label}/{model.model_name}/"
        yield from (f"{url}?q={SEARCH_TERM}", f"{url}add/")
        yield from (f"{url}{quote(str(row.pk))}/{view}/" for view in ("change", "history", "delete"))
        if model.model_name == "workflow":
            yield f"{url}{row.pk}/export/"
        autocomplete_url = f"/admin/autocomplete/?app_label={model.app_label}&model_name={model.model_name}"
        yield from (f"{autocomplete_url}&field_name={field.name}" for field in model.fields if field.is_relation)


def list_tool_calls(arguments):
    for tool in TOOLS:
        if tool.effect == Effect.READS:
            values = {name: value for name, value in arguments.items() if name in tool.function.__annotations__}
            for mode in set(tool.modes) - {Mode.OFFICE}:
                yield from ((tool.name.removesuffix(TOOL_NAME_SUFFIX), mode, subset) for subset in (values, {}))


def read_url(client, url):
    response = client.get(url)
    assert response.status_code < 500, url
    return response.getvalue().decode()


def call_tool(token, tool, mode, arguments):
    try:
        return json.dumps(InProcessClient.with_token(token, mode).call_tool(tool, **arguments))
    except ApplicationError as error:
        return error.message


def list_requests(surface, user, data, session_token):
    """Yield a description of each request about `data`, and a function that returns the response's text."""
    api = Api(ApiToken.issue_token(user)[1])
    if surface == "mcp":
        for tool, mode, arguments in list_tool_calls(data.arguments):
            token = session_token if mode == Mode.TASK else api.token
            yield f"{tool} {mode} {arguments}", partial(call_tool, token, tool, mode, arguments)
        return
    client = api.client if surface == "rest" else create_client(user)
    list_urls = {"board": list_board_urls, "rest": list_rest_urls}.get(surface)
    for url in list_urls(data.arguments) if list_urls else list_admin_urls(data.rows):
        yield url, partial(read_url, client, url)


@pytest.fixture
def scenario(db):
    profile = ProfileFactory()
    return SimpleNamespace(own=populate_workspace("own", profile), foreign=populate_workspace(FOREIGN_MARKER, profile))


def test_the_scenario_has_a_row_for_every_admin_page(scenario):
    # Only explicit model permissions open the pages of users and groups, which belong to no workspace.
    # Nor do code hosts, which are for staff.
    assert {type(row) for row in scenario.own.rows} == admin.site._registry.keys() - {
        User,
        Group,
        CodeHost,
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("surface", "caller"),
    [*((surface, "staff") for surface in ("board", "rest", "mcp", "admin")), ("admin", "admin"), ("board", "member")],
)
def test_no_response_mentions_another_workspace(scenario, surface, caller):
    user = create_member(scenario.own.workspace, **CALLERS[caller])
    foreign_ids = {str(row.pk) for row in scenario.foreign.rows if len(str(row.pk)) == 36}
    foreign_ids -= {str(scenario.own.arguments["profile_id"])}
    foreign_ids |= {str(scenario.foreign.arguments[name]) for name in ("step_id", "question_id")}
    requests = {
        description: read_response
        for data in (scenario.own, scenario.foreign)
        for description, read_response in list_requests(surface, user, data, scenario.own.session_token)
    }
    responses = {description: read_response() for description, read_response in requests.items()}

    leaks = {
        description: match[0]
        for description, text in responses.items()
        for value in (FOREIGN_MARKER, *foreign_ids)
        if value not in description and (match := re.search(f".{{0,60}}{value}.{{0,60}}", text))
    }
    assert not leaks
    assert sum(f"own-{SEARCH_TERM}" in text for text in responses.values()) > 10  # The requests do return rows.


def test_counts_include_only_the_callers_workspaces(scenario):
    api = Api.for_member(scenario.own.workspace)
    assert create_client(api.user).get("/inbox/count").json() == {"needs": 1}
    assert {api("GET", path)["total"] for path in ("/attention", "/questions", "/workflows", "/workspaces")} == {1}


async def run_in_thread(function, *arguments):
    """Unlike a pool's thread, this one closes its connection, which would prevent dropping the test database."""

    def call_function():
        with closing(connection):
            return function(*arguments)

    return await asyncio.to_thread(call_function)


def test_the_boards_event_stream_is_silent_about_another_workspace(transactional_db, monkeypatch):
    monkeypatch.setattr(thread_pool, "run_in_stream_thread", run_in_thread)
    own_workflow, foreign_workflow = create_workflow(WORK, DONE), create_workflow(WORK, DONE)
    user = create_member(own_workflow.workspace)
    endpoint = EventStreamEndpoint(lambda _: build_user_principal(user), notifies_of_messages=True)
    scope = {"type": "http", "method": "GET", "query_string": b"", "headers": [(b"host", b"localhost")]}

    async def read_stream():
        messages = asyncio.Queue()
        stream = asyncio.create_task(endpoint(scope, asyncio.Queue().get, messages.put))

        async def read_until(expected_text):
            text = ""
            while expected_text not in text:
                text += (await messages.get()).get("body", b"").decode()
            return text

        await read_until("retry:")
        await run_in_thread(lambda: claim_next_turn(TaskFactory(workflow=foreign_workflow, title=FOREIGN_MARKER)))
        task = await run_in_thread(lambda: TaskFactory(workflow=own_workflow))
        text = await read_until(str(task.id))
        await run_in_thread(claim_next_turn, task)
        await read_until("event: messages")
        endpoint.close_streams()
        await stream
        return text

    text = asyncio.run(asyncio.wait_for(read_stream(), 60))
    assert "event: messages" not in text and str(foreign_workflow.workspace_id) not in text
