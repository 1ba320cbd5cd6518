"""Every error response has the body `{"error": ...}`."""

import re
import tracemalloc
import uuid

import pytest
from django.db import OperationalError
from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.validation import validate_schema

from tasks.api.urls import ROUTES
from tasks.models import Task
from tests.api.client import Api
from tests.factories import create_workflow


@pytest.mark.parametrize("path", ["/nothing", "/tasks/1", "/workspaces/", "/"])
def test_an_unknown_path_returns_404_after_authentication(api, path):
    api.assert_error(404, "POST", path)
    assert Api("").send_request("GET", path).headers["WWW-Authenticate"] == "Bearer"


def test_an_unsupported_method_returns_405_with_an_allow_header(api):
    api.assert_error(405, "DELETE", "/workspaces")
    assert api.send_request("DELETE", "/workspaces").headers["Allow"] == "GET, POST, HEAD, OPTIONS"


def test_a_session_cookie_does_not_authenticate(api):
    signed_in = Api("")
    signed_in.client.force_login(api.user)
    signed_in.assert_error(401, "GET", "/workspaces")


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[]",
        b"\xff",
        b'{"title": "\\ud800"}',
        b'{"title": "T", "metadata": {"a": %s}}' % (b"[" * 30 + b"]" * 30),
        b'{"title": "T", "metadata": {"a": %s}}' % (b"9" * 30),
        b"[" * 100_000,
    ],
    ids=["truncated", "not an object", "not UTF-8", "lone surrogate", "deep metadata", "huge number", "deep body"],
)
def test_a_malformed_or_unstorable_body_returns_400(api, body):
    api.assert_error(400, "POST", "/tasks", body)


def test_a_body_over_the_size_limit_returns_413(api, workspace):
    assert "8 MiB" in api.assert_error(413, "POST", "/tasks", b" " * (8 * 2**20 + 1))["error"]
    assert (
        "1 MiB" in api.assert_error(413, "POST", f"/workspaces/{workspace.id}/workflows/import", b" " * 2**21)["error"]
    )


@pytest.mark.parametrize("value", [b"0", b'""', b'"\\""', b"[]"])
def test_a_body_with_too_many_values_is_rejected_before_parsing(api, value):
    body = b'{"title": "T", "repositories": [%s]}' % b",".join([value] * 1_000_000)
    for path in ("/tasks", f"/tasks/{uuid.uuid4()}/start"):
        tracemalloc.start()
        error = api.assert_error(413, "POST", path, body)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert "200,000 values" in error["error"] and peak < 20 * len(body)


def test_commas_and_brackets_in_strings_do_not_count_as_values(api, workspace):
    text = '",[{\\' * 40_000
    task_body = {"title": "T", "description": text, "workflow_id": create_workflow({}, workspace=workspace).id}
    assert [task["description"] for task in api("POST", "/tasks/bulk", {"tasks": [task_body] * 3})["tasks"]] == [
        text
    ] * 3


def test_the_value_limit_applies_to_a_json_workflow_file(api, workspace):
    steps = [{"name": "S", "required_checks": [0] * 300_000}]
    document = {"version": 2, "type": "kandev_workflow", "workflows": [{"name": "W", "steps": steps}]}
    assert (
        "200,000 values"
        in api.assert_error(400, "POST", f"/workspaces/{workspace.id}/workflows/import", document)["error"]
    )


def test_an_unknown_query_parameter_returns_400_and_has_no_effect(api):
    assert list(api.assert_error(400, "POST", "/tasks?dry_run=1", {"title": "T"})["fields"]) == ["dry_run"]
    assert not Task.objects.exists()


@pytest.mark.parametrize(("error", "status"), [(OperationalError, 503), (ZeroDivisionError, 500)])
def test_exception_details_are_logged_and_not_returned(api, monkeypatch, caplog, error, status):
    def raise_error(*_):
        raise error("private detail")

    monkeypatch.setattr("tasks.queries.inbox.list_inbox_items", raise_error)
    assert "private detail" not in api.assert_error(status, "GET", "/attention")["error"]
    assert "private detail" in caplog.text


@pytest.mark.slow
def test_the_schema_is_valid_and_contains_every_route(db):
    schema = Api("")("GET", "/openapi.json")
    validate_schema(schema)
    assert not GENERATOR_STATS
    operations_in_schema = {
        (method.upper(), path) for path, operations in schema["paths"].items() for method in operations
    }
    assert operations_in_schema == {(route.method, f"/api/v1/{route.path}") for route in ROUTES}


def test_the_docs_page_loads_only_local_assets(db):
    page = Api("").send_request("GET", "/docs").content.decode()
    sources = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert len(sources) >= 3
    assert all(source.startswith("/static/") for source in sources)
