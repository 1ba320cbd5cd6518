"""Each action of the table under a stale page, a double-click and a lost response."""

import html
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.contrib import admin
from django.contrib.messages import get_messages
from django.db import connection, transaction
from django.db.models import F
from django.urls import URLResolver, get_resolver

from kandev import idempotency
from kandev.models import Submission
from tasks.board.views import actions as action_views
from tasks.models import Task
from tests.board.action_table import BOARD_ACTIONS, Context
from tests.board.admin_action_table import ADMIN_ACTIONS
from tests.board.helpers import create_running_task
from tests.board.html_page import get_page
from tests.board.page_forms import FormPage
from tests.factories import UserFactory
from tests.lifecycle.helpers import patch_task, send_message
from workflows.models import ApiToken

# These change nothing, or only the session. An invitation is single-use, which tests/teams tests.
ROUTES_WITHOUT_ACTION = {
    *("health", "login", "login/<str:token>", "logout", "invitations/<str:token>", "(?P<url>.*)$"),
    *("admin/login/", "admin/password_change/", "admin:login", "admin:logout", "admin:index", "admin:app_list"),
    *("admin:password_change", "admin:password_change_done"),  # Shadowed by a redirect to /password.
    *("admin:search", "admin:autocomplete", "admin:jsi18n", "admin:view_on_site", "<path:object_id>/"),
    "admin:workflows_codehost_test",
    *("admin:workflows_workflow_export", "admin:workflows_workflow_changelist:export_selected"),
}


@pytest.fixture
def user(workflow):
    user = UserFactory(is_staff=True, is_superuser=True)
    user.set_unusable_password()
    user.save()
    workflow.workspace.members.add(user, through_defaults={"role": "admin"})
    return user


@pytest.fixture
def context(client, workflow, tmp_path, live_host):
    return Context(client, workflow, tmp_path)


def iterate_routes(resolver, namespace=""):
    for pattern in resolver.url_patterns:
        if not isinstance(pattern, URLResolver):
            yield (namespace + pattern.name if pattern.name else str(pattern.pattern)), pattern.callback
        elif str(pattern.pattern) != "api/v1/":
            yield from iterate_routes(pattern, f"{pattern.namespace}:" if pattern.namespace else namespace)


def test_the_table_has_every_post_route_and_admin_action(rf, user):
    routes = {name for name, view in iterate_routes(get_resolver()) if "POST" in getattr(view, "methods", ["POST"])}
    routes = routes - {"board:action"} | {f"board:action:{name}" for name in action_views._ACTIONS}
    request = rf.get("/")
    request.user = user
    for model, model_admin in admin.site._registry.items():
        prefix = f"admin:{model._meta.app_label}_{model._meta.model_name}"
        denied_views = [name for name, is_allowed in model_admin.get_model_perms(request).items() if not is_allowed]
        routes -= {f"{prefix}_{view}" for view in ("changelist", "history", *denied_views)}
        routes |= {f"{prefix}_changelist:{name}" for name in model_admin.get_actions(request)}
    expected_routes = routes - ROUTES_WITHOUT_ACTION
    assert {action.route for action in (*BOARD_ACTIONS, *ADMIN_ACTIONS)} == expected_routes, "Update the action table."


def read_database():
    tables = set(connection.introspection.table_names()) - {"django_session", "kandev_submission", "auth_permission"}
    with connection.cursor() as cursor:
        return {table: sorted(map(repr, cursor.execute(f'SELECT * FROM "{table}"').fetchall())) for table in tables}


def get_displayed_text(response):
    return " ".join([html.unescape(response.text), *map(str, get_messages(response.wsgi_request))])


def get_result(response):
    headers = [response.get(name) for name in ("Location", "Content-Type", "Content-Security-Policy")]
    return response.status_code, headers, response.content


def assert_stale_form_is_refused(action, context, form):
    with transaction.atomic():
        action.make_stale(context)
        expected_rows, response = read_database(), form.submit()
        assert action.expected_refusal in get_displayed_text(response)
        assert read_database() == expected_rows
        if action.route.startswith("admin:") and "Mine" in form.data.values():
            assert 'value="Mine"' in response.text
        transaction.set_rollback(True)


def submit_concurrently(form, monkeypatch):
    """The first request runs after its duplicate has found no earlier submission, and before that calls its view."""
    is_duplicate, first_results = idempotency._SubmissionRecorder.is_duplicate, []

    def submit_first_request(recorder):
        patch.undo()
        result = is_duplicate(recorder)
        first_results.extend([form.submit(), read_database()])
        return result

    with monkeypatch.context() as patch:
        patch.setattr(idempotency._SubmissionRecorder, "is_duplicate", submit_first_request)
        duplicate_response = form.submit()
    return *first_results, duplicate_response


@pytest.mark.parametrize(
    "action",
    [*BOARD_ACTIONS, *(pytest.param(action, marks=pytest.mark.slow) for action in ADMIN_ACTIONS)],
    ids=lambda action: f"{action.route} {action.variant}".strip(),
)
def test_an_action_is_refused_if_stale_and_otherwise_takes_effect_once(action, context, monkeypatch):
    form = action.open_form(context)
    if action.make_stale:
        assert_stale_form_is_refused(action, context, form)
    initial_rows = read_database()

    first_response, expected_rows, duplicate_response = submit_concurrently(form, monkeypatch)
    retry_response = form.submit()

    assert first_response.status_code in (200, 302), first_response.text
    assert expected_rows != initial_rows, re.findall(r"errorlist.*?</ul>", first_response.text, re.DOTALL)
    assert read_database() == expected_rows
    assert get_result(duplicate_response) == get_result(retry_response) == get_result(first_response)


def test_messages_usage_and_edits_do_not_make_a_page_stale(context):
    task, turn = create_running_task(context.workflow)
    form = context.get_page(f"/tasks/{task.id}").fill_form("/do/archive")
    send_message(task)
    patch_task(task, title="Renamed")
    turn.end(tokens=100, session_cost=1.0)
    assert form.submit().status_code == 200


def test_a_retry_with_a_refreshed_version_is_a_duplicate_but_one_with_edited_text_is_not(context):
    task, _ = create_running_task(context.workflow)
    form = context.get_page(f"/tasks/{task.id}").fill_form("/do/message", content="One")
    form.submit()
    form.headers["Kandev-Version"] = ""
    assert form.submit()["Idempotent-Replayed"]
    form.data["content"] = "Two"
    form.submit()
    assert list(task.runs.filter(cause="message").values_list("text", flat=True)) == ["One", "Two"]


def test_a_refused_admin_form_overwrites_when_it_is_saved_again(context):
    workspace = context.workflow.workspace
    form = context.get_page(f"/admin/workflows/workspace/{workspace.id}/change/").fill_form(name="Mine")
    workspace.name = "Theirs"
    workspace.save()
    assert FormPage(form.submit()).fill_form().submit().status_code == 302
    workspace.refresh_from_db()
    assert workspace.name == "Mine"


def test_a_reloaded_token_page_shows_the_same_token_which_is_not_stored_in_clear(context):
    form = context.get_page("/admin/workflows/apitoken/add/").fill_form(name="Mine")
    [secret] = {re.search(r"kdu_[\w-]+", form.submit().text)[0] for _ in range(2)}
    assert ApiToken.objects.count() == 1
    assert bytes(Submission.objects.get().encrypted_response).startswith(b"gAAAA")  # A Fernet token.
    assert secret not in str(read_database())


def test_a_submission_whose_process_died_after_the_commit_is_not_repeated(context):
    form = context.get_page(f"/boards/{context.workflow.id}/new").fill_form(title="A")
    form.submit()
    Submission.objects.update(encrypted_response=None, created_at=F("created_at") - timedelta(minutes=1))
    assert "already submitted" in form.submit().text and Task.objects.count() == 1


def test_a_submission_deletes_the_expired_ones(context):
    for _ in range(2):
        Submission.objects.update(created_at=F("created_at") - idempotency.RETENTION)
        context.get_page(f"/boards/{context.workflow.id}/new").fill_form(title="A").submit()
    assert (Submission.objects.count(), Task.objects.count()) == (1, 2)


@pytest.mark.slow
def test_simultaneous_submissions_to_a_real_server_create_one_task(shared_server, server_client):
    workflow = shared_server.create_workflow({})
    page = get_page(server_client, f"/boards/{workflow['id']}/new")
    with ThreadPoolExecutor(8) as pool:
        texts = set(pool.map(lambda _: page.submit_button("Create task", title="Once"), range(8)))
    assert texts == {'Created "Once".'}
    assert len(shared_server.call_api("GET", f"/workflows/{workflow['id']}/tasks")["tasks"]) == 1
