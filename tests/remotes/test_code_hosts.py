"""The code host's row, through REST and the admin."""

import pytest
from django.db import connection

from tests.api.client import Api
from tests.factories import RepositoryFactory, WorkspaceFactory
from workflows.models import CodeHost, HistoryEntry

BODY = {"kind": "gitea", "url": "https://code.invalid/", "token": "first-token", "webhook_secret": "hook-secret"}


@pytest.fixture
def workspace(db):
    return WorkspaceFactory()


@pytest.fixture
def api(workspace):
    return Api.for_member(workspace, is_staff=True, role="admin")


def test_secrets_are_write_only_and_encrypted(api):
    created = api.send_request("POST", "/code-hosts", BODY).json()
    updated = api.send_request("PATCH", f"/code-hosts/{created['id']}", {"token": "second-token", "webhook_secret": ""})

    assert (created["url"], created["has_token"], created["has_webhook_secret"]) == ("https://code.invalid", True, True)
    assert not updated.json()["has_webhook_secret"] and CodeHost.objects.get().token == "second-token"
    changes = list(HistoryEntry.objects.values_list("changes", flat=True))
    assert ["token: changed.", "webhook_secret: changed."] in changes
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM workflows_codehost")
        assert "-token" not in f"{cursor.fetchall()} {created} {updated.content} {changes}"


@pytest.mark.parametrize(
    "values", [{"token": ""}, {"token": "a\nb"}, {"url": "https://a:b@code.invalid"}, {"url": "https://a:port"}]
)
def test_invalid_code_host_is_rejected(api, values):
    assert api.send_request("POST", "/code-hosts", BODY | values).status_code == 400


def test_stored_token_does_not_follow_the_url_to_another_server(api, client):
    code_host_id = api.send_request("POST", "/code-hosts", BODY).json()["id"]
    values = {"kind": "gitea", "url": "https://other.invalid"}
    client.force_login(api.user)
    admin_url = f"/admin/workflows/codehost/{code_host_id}/change/"

    assert api.send_request("PATCH", f"/code-hosts/{code_host_id}", values).status_code == 400
    assert "Enter a token with the new url" in client.post(admin_url, values).text

    assert client.post(admin_url, values | {"set_token": "second-token"}).status_code == 302
    code_host = CodeHost.objects.get()
    assert (code_host.url, code_host.token, code_host.webhook_secret) == (values["url"], "second-token", "hook-secret")
    assert "second-token" not in client.get(admin_url).text


def test_repository_that_names_a_code_host_blocks_its_deletion(api, workspace):
    code_host_id = api.send_request("POST", "/code-hosts", BODY).json()["id"]
    RepositoryFactory(workspace=workspace, name="Shop", code_host_id=code_host_id)
    response = api.send_request("DELETE", f"/code-hosts/{code_host_id}")
    assert response.status_code == 409 and "Shop" in response.text
