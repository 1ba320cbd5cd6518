import re
from datetime import timedelta
from io import StringIO
from urllib.parse import urlsplit

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.utils import timezone

from kandev.core.tokens import hash_text
from tests.api.client import Api
from tests.factories import UserFactory, create_invitation, create_member
from tests.teams.helpers import PASSWORD, build_sign_up_data, create_client, get_roles
from workflows.models import Invitation


@pytest.mark.parametrize("role", ["member", "admin"])
def test_a_link_creates_one_account_with_its_role(admin_api, workspace, workflow, role):
    invitation = admin_api("POST", f"/workspaces/{workspace.id}/invitations", {"role": role, "name": "For Ada"})
    path, client = urlsplit(invitation["url"]).path, create_client()
    assert Invitation.objects.get().hash == hash_text(invitation["token"])
    assert invitation["token"] not in str(Invitation.objects.values())
    assert f"Join {workspace.name}" in client.get(path).text

    assert client.post(path, build_sign_up_data("ada"), follow=True).context["workflow"] == workflow
    response = create_client().post(path, build_sign_up_data("eve"))

    assert response.status_code == 409 and "already been used" in response.text
    assert get_roles(workspace) == {admin_api.user.username: "admin", "ada": role}
    assert not User.objects.filter(username="eve").exists() and not User.objects.get(username="ada").is_staff
    assert create_client().post("/login", {"username": "ada", "password": PASSWORD}).status_code == 302
    [listed] = admin_api("GET", f"/workspaces/{workspace.id}/invitations")["invitations"]
    assert (listed["status"], listed["accepted_by"], listed.keys() & {"token", "url"}) == ("accepted", "ada", set())
    admin_api.assert_error(409, "POST", f"/invitations/{invitation['id']}/revoke")


def test_invalid_sign_up_data_leaves_the_invitation_pending(admin_api, workspace):
    invitation, secret = create_invitation(admin_api.user, workspace)
    cases = [
        (build_sign_up_data(admin_api.user.username.upper()), "already exists"),
        (build_sign_up_data("ada", "short"), "too short"),
        ({**build_sign_up_data("ada"), "password2": "other"}, "match"),
        (build_sign_up_data("a\x00"), "Null characters"),
        ({}, "required"),
    ]
    for data, expected_error in cases:
        assert expected_error in create_client().post(f"/invitations/{secret}", data).text
    invitation.refresh_from_db()
    assert (invitation.accepted_at, User.objects.count()) == (None, 1)


@pytest.mark.parametrize("cause", ["expired", "revoked", "demoted", "removed", "deactivated", "deleted"])
def test_an_unusable_invitation_says_why_and_grants_nothing(admin_api, workspace, cause):
    inviter, outsider = create_member(workspace, "admin"), Api.for_member()
    invitation, secret = create_invitation(inviter, workspace, role="admin")
    member_path = f"/members/{inviter.memberships.get().id}"
    {
        "expired": lambda: Invitation.objects.update(expires_at=timezone.now()),
        "revoked": lambda: admin_api("POST", f"/invitations/{invitation.id}/revoke"),
        "demoted": lambda: admin_api("PATCH", member_path, {"role": "member"}),
        "removed": lambda: admin_api("DELETE", member_path),
        "deactivated": lambda: User.objects.filter(id=inviter.id).update(is_active=False),
        "deleted": inviter.delete,
    }[cause]()
    roles, expected_status = get_roles(workspace), "expired" if cause == "expired" else "revoked"

    response = create_client().post(f"/invitations/{secret}", build_sign_up_data("ada"))

    assert response.status_code == 409 and expected_status in response.text and workspace.name not in response.text
    assert expected_status in outsider.assert_error(409, "POST", "/invitations/accept", {"token": secret})["error"]
    assert admin_api("GET", f"/workspaces/{workspace.id}/invitations")["invitations"][0]["status"] == expected_status
    assert get_roles(workspace) == roles


def test_an_incomplete_link_says_so(db):
    response = create_client().get("/invitations/kdi_incomplete")
    assert response.status_code == 404 and "Check that it is complete" in response.text


def test_an_existing_user_joins_only_by_post_and_cannot_rejoin_after_removal(admin_api, workspace):
    _, secret = create_invitation(admin_api.user, workspace)
    api = Api.for_member()
    client = create_client(api.user)
    assert f"Join as {api.user.username}" in client.get(f"/invitations/{secret}").text
    assert not api.user.workspaces.exists()

    assert client.post(f"/invitations/{secret}").status_code == 302
    membership = api("POST", "/invitations/accept", {"token": secret})  # A repeated request.

    assert (membership["workspace_id"], membership["role"]) == (str(workspace.id), "member")
    admin_api("DELETE", f"/members/{membership['id']}")
    api.assert_error(409, "POST", "/invitations/accept", {"token": secret})


def test_an_invitation_promotes_a_member_but_is_not_used_up_by_an_admin(admin_api, workspace):
    member_api = Api.for_member(workspace)
    for role in ("member", "admin"):
        _, secret = create_invitation(admin_api.user, workspace, role=role)
        assert admin_api("POST", "/invitations/accept", {"token": secret})["role"] == "admin"
    assert "still unused" in create_client(admin_api.user).get(f"/invitations/{secret}").text
    assert member_api("POST", "/invitations/accept", {"token": secret})["role"] == "admin"


@pytest.mark.parametrize("body", [{"role": "staff"}, {"expires_in_days": 0}, {"expires_in_days": 31}])
def test_an_invalid_role_or_lifetime_is_rejected(admin_api, workspace, body):
    assert list(admin_api.assert_error(400, "POST", f"/workspaces/{workspace.id}/invitations", body)["fields"]) == [
        *body
    ]


def test_the_admin_shows_a_link_once_and_revokes_it(admin_api, workspace):
    client, url = create_client(admin_api.user), "/admin/workflows/invitation/"
    response = client.post(f"{url}add/", {"workspace": workspace.id, "role": "member", "expires_in_days": 2})
    secret = re.search(r'value="http://testserver/invitations/(kdi_[\w-]+)"', response.text)[1]
    invitation = Invitation.objects.get(hash=hash_text(secret), created_by=admin_api.user)
    assert abs(invitation.expires_at - invitation.created_at - timedelta(days=2)) < timedelta(minutes=1)

    page = client.post(url, {"action": "revoke_selected", "_selected_action": invitation.id}, follow=True)

    assert "Revoked 1 invitation." in page.text and secret not in page.text
    assert create_client().get(f"/invitations/{secret}").status_code == 409


def test_the_command_prints_a_link_for_a_workspace_that_its_user_administers(workspace, settings):
    settings.KANDEV_URL, output = "https://kandev.example", StringIO()
    UserFactory(is_superuser=True)
    call_command("invite", "--workspace", workspace.name, "--role", "admin", stdout=output)
    secret = output.getvalue().strip().removeprefix("https://kandev.example/invitations/")
    assert Invitation.objects.get(hash=hash_text(secret), workspace=workspace).role == "admin"
    with pytest.raises(CommandError, match="Only an admin of this workspace"):
        call_command("invite", "--user", create_member(workspace).username)
