import time
from io import StringIO

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command

from kandev.auth import rate_limit, views
from tests.api.client import Api
from tests.factories import UserFactory
from tests.teams.helpers import PASSWORD, create_client
from workflows.models import ApiToken

NEW_PASSWORDS = {"new_password1": "another long one", "new_password2": "another long one"}


@pytest.fixture
def user(db):
    return User.objects.create_user("ada", password=PASSWORD)


def sign_in(username, password):
    return create_client().post("/login", {"username": username, "password": password})


def advance_clock(monkeypatch, seconds):
    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + seconds)


def test_an_unusable_link_says_why(user, monkeypatch):
    def get_error(link):
        response = create_client().get(link)
        assert response.status_code == 400 and "_auth_user_id" not in response.client.session
        return response.context["error"]

    link, client = views.build_sign_in_link("", user), create_client()
    assert [client.get(link).url, client.get(link).url] == ["/", "/"]
    assert "already used" in get_error(link)
    assert "incomplete" in get_error(link[:-1])
    assert "deactivated" in get_error(views.build_sign_in_link("", UserFactory(is_active=False)))
    link = views.build_sign_in_link("", UserFactory())
    advance_clock(monkeypatch, views.LINK_LIFETIME.total_seconds() + 1)
    assert "has expired" in get_error(link)


def test_signin_prints_the_port_of_the_server(db, shared_server, settings):
    settings.DATA_DIR, output = shared_server.data_directory, StringIO()
    UserFactory(is_superuser=True)
    call_command("signin", stdout=output)
    call_command("signin", "--port", "9", stdout=output)
    assert [line.partition("/login/")[0] for line in output.getvalue().split()] == [
        shared_server.url,
        "http://127.0.0.1:9",
    ]


def test_failures_lock_one_username_and_only_many_usernames_lock_the_address(user, monkeypatch):
    monkeypatch.setattr(rate_limit, "MAX_FAILURES_PER_ADDRESS", 12)
    statuses = [sign_in("eve", "wrong").status_code for _ in range(14)]
    assert statuses == [200] * rate_limit.MAX_FAILURES_PER_USERNAME + [429] * 4
    assert sign_in("ada", PASSWORD).status_code == 302
    assert [sign_in(name, "wrong").status_code for name in "abc"] == [200, 200, 429]


def test_a_user_changes_their_password_with_the_current_one(user):
    client, other_client = create_client(user), create_client(user)
    assert client.get("/admin/password_change/").url == "/password"
    assert "incorrectly" in client.post("/password", {"old_password": "wrong", **NEW_PASSWORDS}).text
    assert "is saved" in client.post("/password", {"old_password": PASSWORD, **NEW_PASSWORDS}, follow=True).text
    assert [client.get("/inbox").status_code, other_client.get("/inbox").status_code] == [200, 302]
    assert [sign_in("ada", password).status_code for password in (PASSWORD, "another long one")] == [200, 302]


def test_the_admin_sends_a_superuser_to_their_own_password_page(user):
    client = create_client(superuser := User.objects.create_superuser("root"))
    assert client.get(f"/admin/auth/user/{superuser.id}/password/").url == "/password"
    assert client.get(f"/admin/auth/user/{user.id}/password/").status_code == 200


def test_guesses_at_the_current_password_are_limited(user):
    client = create_client(user)
    for _ in range(rate_limit.MAX_FAILURES_PER_USERNAME):
        assert client.post("/password", {"old_password": "wrong", **NEW_PASSWORDS}).status_code == 200
    assert client.post("/password", {"old_password": PASSWORD, **NEW_PASSWORDS}).status_code == 429


@pytest.mark.parametrize(("elapsed_seconds", "expected_status"), [(0, 302), (3601, 200)])
def test_a_recent_link_sign_in_replaces_a_lost_password(user, monkeypatch, elapsed_seconds, expected_status):
    client = create_client()
    client.get(views.build_sign_in_link("", user))
    advance_clock(monkeypatch, elapsed_seconds)
    assert client.post("/password", NEW_PASSWORDS).status_code == expected_status
    assert "old_password" in client.get("/password").context["form"].fields


def test_a_user_without_a_password_sets_one(db):
    assert create_client(User.objects.create_user("ada")).post("/password", NEW_PASSWORDS).status_code == 302
    assert sign_in("ada", "another long one").status_code == 302


def test_a_member_creates_and_revokes_only_their_own_tokens(user):
    client, other_token = create_client(user), ApiToken.issue_token(UserFactory(), "Someone else's")[0]
    api = Api(client.post("/tokens", {"name": "Laptop"}).context["secret"])
    [token] = api("GET", "/tokens")["tokens"]
    page = client.get("/tokens").text
    assert "Laptop" in page and api.token not in page and str(other_token.id) not in page
    assert client.post(f"/tokens/{other_token.id}/revoke").status_code == 404
    assert client.post(f"/tokens/{token['id']}/revoke").status_code == 302
    api.assert_error(401, "GET", "/tokens")
