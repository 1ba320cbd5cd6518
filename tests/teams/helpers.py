from django.test import Client
from django.test.client import ClientHandler

PASSWORD = "correct horse battery"
_HANDLER = ClientHandler(enforce_csrf_checks=False)  # Shared, because each new handler scans the static files.


def create_client(user=None):
    client = Client()
    client.handler = _HANDLER
    if user:
        client.force_login(user)
    return client


def build_sign_up_data(username, password=PASSWORD):
    return {"username": username, "password1": password, "password2": password}


def get_roles(workspace):
    return dict(workspace.memberships.values_list("user__username", "role"))
