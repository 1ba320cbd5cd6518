"""An in-process REST client, which uses the test's database."""

from django.test import Client
from django.test.client import ClientHandler

from kandev.core.serialization import encode_json
from tests.factories import UserFactory
from workflows.models import ApiToken

HANDLER = ClientHandler(enforce_csrf_checks=True)  # Shared, because each new handler scans the static files.


class Api:
    def __init__(self, token):
        self.token, self.client = token, Client(headers={"Authorization": f"Bearer {token}"} if token else {})
        self.client.handler = HANDLER

    @classmethod
    def for_member(cls, *workspaces, role="member", **user_fields):
        """Return a client for a new user who has `role` in `workspaces`."""
        user = UserFactory(**user_fields)
        user.workspaces.add(*workspaces, through_defaults={"role": role})
        api = cls(ApiToken.issue_token(user)[1])
        api.user = user
        return api

    def send_request(self, method, path, body=None, **headers):
        content = b"" if body is None else body if isinstance(body, bytes) else encode_json(body)
        return self.client.generic(method, f"/api/v1{path}", content, "application/json", headers=headers)

    def __call__(self, method, path, body=None, **headers):
        response = self.send_request(method, path, body, **headers)
        assert response.status_code < 300, response.content
        return response.json() if response.content else None

    def assert_error(self, status, method, path, body=None, **headers):
        response = self.send_request(method, path, body, **headers)
        assert response.status_code == status, response.content
        assert response.json()["error"]
        return response.json()

    def list_titles(self, path):
        return [task["title"] for task in self("GET", path)["tasks"]]
