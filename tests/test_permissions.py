"""Every REST route and every MCP tool, against every kind of caller."""

import uuid
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from types import SimpleNamespace

import pytest
from django.db import transaction

import mcp_gateway.dispatcher  # noqa: F401  (Importing it registers the tools in `TOOLS`.)
from kandev.core.errors import ApplicationError, Forbidden
from kandev.core.serialization import encode_json
from mcp_gateway.registry import TOOL_NAME_SUFFIX, TOOLS, Mode
from tasks import authentication, lifecycle, permissions, services
from tasks.actor import Actor
from tasks.api.urls import ROUTES, urlpatterns
from tasks.attachments.storage import store_file
from tasks.models import Attachment, Comment, Question, Task
from tasks.schemas.requests import NewTask, QuestionItem, Reply, TaskPatch
from tasks.worktree_spec import get_worktree_root
from tests.api.client import Api
from tests.factories import (
    AUTO_START,
    DONE,
    WORK,
    ProfileFactory,
    RepositoryFactory,
    TaskFactory,
    UserFactory,
    WorkspaceFactory,
    build_user_actor,
    create_checkout,
    create_invitation,
    create_workflow,
)
from tests.mcp_gateway.clients import InProcessClient
from tests.permission_cases import (
    MCP_CASES,
    NO_USER,
    OK,
    REST_CASES,
)
from tests.support.fake_runner import claim_next_turn
from workflows.models import ApiToken, CodeHost


def create_running_task(**fields):
    task = TaskFactory(**fields)
    return task, claim_next_turn(task)


@pytest.fixture
def scenario(db, tmp_path):
    workflow = create_workflow(WORK, {}, DONE)
    workspace, empty_workspace = workflow.workspace, WorkspaceFactory()
    unused_workflow, foreign_workflow = create_workflow({}, workspace=workspace), create_workflow(WORK, DONE)
    turns = {}
    grandparent, turns["grandparent"] = create_running_task(workflow=workflow)
    parent, turns["parent"] = create_running_task(parent=grandparent)
    _, turns["creator"] = create_running_task(workflow=workflow)
    repositories = [{"repository_id": RepositoryFactory(workspace=workspace).id}]
    task, turns["own"] = create_running_task(parent=parent, actor=turns["creator"].actor, repositories=repositories)
    _, turns["sibling"] = create_running_task(parent=parent)
    _, turns["child"] = create_running_task(parent=task, autopilot=True)
    _, turns["unrelated"] = create_running_task(workflow=workflow)
    _, turns["foreign"] = create_running_task(workflow=foreign_workflow)
    _, turns["office"] = create_running_task(
        workflow=create_workflow({"events": AUTO_START}, workspace=workspace, style="office")
    )
    asking_task, asking_turn = create_running_task(workflow=workflow)
    stopped_task, turns["ended"] = create_running_task(workflow=workflow)
    lifecycle.stop_agent(stopped_task, build_user_actor())
    lifecycle.save_plan(task, build_user_actor(), content="A plan.")
    lifecycle.write_document(task, build_user_actor(), "spec", content="A document.")

    users = {
        "superuser": Api.for_member(is_superuser=True),
        "staff": Api.for_member(workspace, empty_workspace, is_staff=True),
        "admin": Api.for_member(workspace, empty_workspace, role="admin"),
        "member": Api.for_member(workspace, empty_workspace),
        "outside_staff": Api.for_member(foreign_workflow.workspace, is_staff=True),
        "outsider": Api.for_member(foreign_workflow.workspace, role="admin"),
        "inactive": Api.for_member(workspace, is_superuser=True, is_active=False),
        "revoked": Api.for_member(workspace, is_superuser=True),
    }
    users["revoked"].user.api_tokens.all().delete()
    checkout = create_checkout(tmp_path / "checkout")
    attachment, upload = (store_file(BytesIO(b"x"), "a.log", users["member"].user) for _ in range(2))
    Attachment.objects.filter(id=attachment.id).update(task=task)
    Task.objects.filter(id=task.id).update(has_pull_requests=True)
    task.pull_requests.create(repository_id=uuid.uuid4(), number=2, step_id=task.workflow_step_id, relation="reference")
    private_ids = {
        "attachment": attachment.id,
        "upload": upload.id,
        "workspace": workspace.id,
        "empty_workspace": empty_workspace.id,
        "workflow": workflow.id,
        "unused_workflow": unused_workflow.id,
        "step": workflow.steps.all()[1].id,
        "unused_step": unused_workflow.steps.get().id,
        "repository": RepositoryFactory(workspace=workspace, local_path=checkout, setup_script="secret-command").id,
        "task": task.id,
        "pull_request": task.pull_requests.create(
            repository_id=uuid.uuid4(), number=1, step_id=task.workflow_step_id, state="closed"
        ).id,
        "idle": TaskFactory(workflow=workflow, start_agent=False).id,
        "session": turns["own"].claim.session_id,
        "message": task.messages.create(
            session_id=turns["own"].claim.session_id, attachment=b"x", data={"mime_type": ""}
        ).id,
        "question": lifecycle.ask_question(asking_task, asking_turn.actor, [QuestionItem(prompt="Which?")]).id,
        "comment": lifecycle.add_comment(task, Actor.for_user(users["member"].user), Comment(body="A comment.")).id,
        "membership": workspace.memberships.create(user=UserFactory()).id,
        "invitation": create_invitation(users["admin"].user, workspace)[0].id,
        "token": ApiToken.issue_token(users["member"].user)[0].id,
    }
    profile = ProfileFactory(command=["secret-command"], env_vars={"KEY": "secret-value"})
    code_host = CodeHost.objects.create(kind="gitea", url="https://code.invalid", token="secret-value")
    shared_values = {"profile": profile.id, "code_host": code_host.id, "checkout": checkout}
    tokens = {name: api.token for name, api in users.items()} | {name: turn.claim.token for name, turn in turns.items()}
    return SimpleNamespace(
        values={name: str(value) for name, value in (private_ids | shared_values).items()},
        private_ids=[str(value) for value in (*private_ids.values(), asking_task.id)],
        tokens={**tokens, "anonymous": ""},
    )


def substitute_placeholders(value, values):
    if isinstance(value, dict):
        return {key: substitute_placeholders(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [substitute_placeholders(item, values) for item in value]
    return values[value[1:]] if isinstance(value, str) and value.startswith("$") else value


@contextmanager
def roll_back_changes():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def call_rest_route(token, route, values):
    method, path = route.split()
    path_key, _, body = (*REST_CASES[route], None)[:3]
    with roll_back_changes():
        response = Api(token).send_request(
            method, "/" + path.format(id=values.get(path_key)), substitute_placeholders(body, values), last_event_id="0"
        )
    return OK if response.status_code < 300 else response.status_code, response.getvalue().decode()


def call_mcp_tool(token, tool, values, mode=""):
    arguments = substitute_placeholders(MCP_CASES[tool][2], values)
    with roll_back_changes():
        try:
            return OK, encode_json(InProcessClient.with_token(token, mode).call_tool(tool, **arguments)).decode()
        except ApplicationError as error:
            return error.status, error.message


def find_violations(scenario, caller, expected_status, send_request):
    """Yield a message for each wrong status or leaked value in the response to `caller`."""
    status, text = send_request(scenario.values)
    if status != expected_status:
        yield f"expected status {expected_status}, got {status}: {text[:200]}"
    if "secret-value" in text or ("secret-command" in text and "staff" not in caller and caller != "superuser"):
        yield "the response contains a secret"
    if str(get_worktree_root()) in text and "staff" not in caller and caller != "superuser":
        yield "the response contains a worktree path"
    is_outsider = caller in ("outside_staff", "outsider", "foreign")
    if is_outsider and status == OK and any(map(text.count, scenario.private_ids)):
        yield "the response contains an id from another workspace"
    if status == 404:
        unknown_values = {
            **scenario.values,
            **{name: str(uuid.uuid4()) for name, value in scenario.values.items() if value in scenario.private_ids},
        }
        not_found_text = send_request(unknown_values)[1]
        for name, value in unknown_values.items():
            not_found_text = not_found_text.replace(value, scenario.values[name])
        if text != not_found_text:
            yield f"the 404 response reveals that the row exists: {text} / {not_found_text}"


def test_the_case_tables_cover_every_route_and_every_tool():
    assert set(REST_CASES) == {f"{route.method} {route.path}" for route in ROUTES}
    assert {tool + TOOL_NAME_SUFFIX for tool in MCP_CASES} == {tool.name for tool in TOOLS}
    other_patterns = [
        str(item.pattern) for item in urlpatterns if not hasattr(getattr(item.callback, "cls", None), "routes")
    ]
    assert other_patterns == ["code-hosts/<uuid:id>/webhook", "openapi.json", "docs", ""]


@pytest.mark.slow
def test_every_route_returns_the_expected_status_to_every_caller(scenario):
    unauthenticated = dict.fromkeys(("anonymous", "revoked", "inactive", "own", "office", "ended"), 401)
    violations = [
        f"{route} by {caller}: {violation}"
        for route, (_, users, *_) in REST_CASES.items()
        for caller, expected_status in (users | unauthenticated).items()
        for violation in find_violations(
            scenario, caller, expected_status, partial(call_rest_route, scenario.tokens[caller], route)
        )
    ]
    assert not violations, "\n".join(violations)


@pytest.mark.slow
def test_every_tool_returns_the_expected_status_to_every_caller(scenario):
    modes, violations = {tool.name: tool.modes for tool in TOOLS}, []
    for tool, (users, sessions, _) in MCP_CASES.items():
        unauthenticated = dict.fromkeys(("anonymous", "revoked", "inactive", "ended"), 401)
        office_status = sessions["unrelated"] if Mode.OFFICE in modes[tool + TOOL_NAME_SUFFIX] else 400
        cases = [
            (caller, "", status)
            for caller, status in {
                **users,
                **sessions,
                **unauthenticated,
                "office": sessions.get("office", office_status),
            }.items()
        ]
        config_statuses = users if Mode.CONFIG in modes[tool + TOOL_NAME_SUFFIX] else NO_USER
        cases += [(caller, "config", status) for caller, status in {**config_statuses, "own": 400}.items()]
        for caller, mode, expected_status in cases:
            send_request = partial(call_mcp_tool, scenario.tokens[caller], tool, mode=mode)
            violations += [
                f"{tool} by {caller} {mode}: {violation}"
                for violation in find_violations(scenario, caller, expected_status, send_request)
            ]
    assert not violations, "\n".join(violations)


def test_a_session_cannot_reparent_its_task_under_one_that_it_may_not_change(scenario):
    caller = authentication.authenticate_mcp(scenario.tokens["unrelated"])
    with pytest.raises(Forbidden):
        services.update_task(caller, caller.actor.task_id, TaskPatch(parent_id=scenario.values["task"]))


def test_a_session_cannot_answer_a_question_for_a_user(scenario):
    with pytest.raises(Forbidden):
        services.answer_question(
            authentication.authenticate_mcp(scenario.tokens["own"]), Question.objects.get().id, Reply(rejected=True)
        )


def test_a_task_that_an_agent_created_may_message_its_creator(scenario):
    creator = authentication.authenticate_mcp(scenario.tokens["creator"])
    with permissions.lock_task_for_message(
        authentication.authenticate_mcp(scenario.tokens["own"]), creator.actor.task_id
    ) as task:
        assert task.id == creator.actor.task_id


@pytest.mark.parametrize("field", ["parent_id", "workflow_id", "workflow_step_id"])
def test_a_new_task_cannot_reference_another_workspace(scenario, field):
    outsider = authentication.authenticate_rest(scenario.tokens["outsider"])
    reference = {field: scenario.values[{"parent_id": "task", "workflow_id": "workflow"}.get(field, "step")]}
    for workspace_id in (None, *outsider.workspace_ids):
        with pytest.raises(ApplicationError) as error:
            services.create_task(outsider, NewTask(title="New", workspace_id=workspace_id, **reference))
        assert (error.value.status, list(error.value.fields)) == (400, [field])
