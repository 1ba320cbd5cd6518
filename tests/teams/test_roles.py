"""Roles in the admin and on the board. tests/test_permissions.py covers each REST route and MCP tool."""

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission, User
from django.urls import reverse

from tests.api.client import Api
from tests.factories import TaskFactory, UserFactory, WorkspaceFactory, create_member, create_workflow
from tests.teams.helpers import create_client, get_roles
from tests.workflows.document_builders import build_step, build_workflow_file
from workflows.models import AgentProfile, Workflow

MEMBERS_URL = "/admin/workflows/membership/"
WORKSPACE_ADMIN_PAGES = {"workspace", "workflow", "savedprompt", "membership", "invitation", "apitoken"}
STAFF_PAGES = {"repository", "codehost", "agentprofile", "task", "tasksession", "run", "operation", "taskevent"}


def list_admin_pages(user):
    apps = create_client(user).get("/admin/").context["app_list"]
    return {page["model"]._meta.model_name for app in apps for page in app["models"]}


def get_member_path(api):
    return f"/members/{api.user.memberships.get().id}"


def test_the_role_admin_opens_the_admin_without_model_permissions(admin_api, workspace):
    assert list_admin_pages(admin_api.user) == WORKSPACE_ADMIN_PAGES
    assert list_admin_pages(create_member(workspace, "admin", is_staff=True)) == WORKSPACE_ADMIN_PAGES | STAFF_PAGES


@pytest.mark.parametrize("is_staff", [False, True])
def test_a_user_with_no_admin_page_is_told_why(workspace, workflow, is_staff):
    client = create_client(create_member(workspace, is_staff=is_staff))
    response = client.get("/admin/", follow=True)
    assert (response.status_code, response.redirect_chain) == (403, [])
    assert "for the role admin" in response.text
    assert "/admin/" not in client.get(f"/boards/{workflow.id}").text


def test_a_workspace_admin_gains_nothing_from_the_permissions_of_former_staff(admin_api, workspace):
    admin_api.user.user_permissions.set(Permission.objects.all())
    client = create_client(admin_api.user)
    forbidden_urls = [
        *(
            reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}")
            for model in admin.site._registry
            if model._meta.model_name not in WORKSPACE_ADMIN_PAGES
            for view in ("changelist", "add")
        ),
        f"/admin/auth/user/{admin_api.user.id}/change/",
        f"/admin/workflows/workspace/{workspace.id}/delete/",
        f"{MEMBERS_URL}add/",
        "/admin/autocomplete/?app_label=workflows&model_name=membership&field_name=user",
    ]
    assert [url for url in forbidden_urls if client.get(url).status_code != 403] == []
    document = build_workflow_file(build_step("Done", agent_profile={"agent_name": "Claude", "model": "rare"}))
    import_url = "/admin/workflows/workflow/import/"
    preview = client.post(import_url, {"workspace": workspace.id, "text": document})
    client.post(import_url, preview.context["result"].confirmation_fields)
    assert workspace.workflows.count() == 2 and not AgentProfile.objects.filter(model="rare").exists()


def test_an_admin_of_one_workspace_cannot_configure_another_as_its_member(admin_api, workflow):
    other_workflow = create_workflow({})
    membership = other_workflow.workspace.memberships.create(user=admin_api.user)
    client = create_client(admin_api.user)

    client.post(f"{MEMBERS_URL}{membership.id}/change/", {"role": "admin"})
    client.post(f"/admin/workflows/workflow/{other_workflow.id}/delete/", {"post": "yes"})
    client.post(
        "/admin/workflows/invitation/add/",
        {"workspace": membership.workspace_id, "role": "admin", "expires_in_days": 1},
    )
    admin_api.assert_error(403, "PATCH", f"/members/{membership.id}", {"role": "admin"})

    assert get_roles(membership.workspace) == {admin_api.user.username: "member"}
    assert Workflow.objects.count() == 2 and not membership.workspace.invitations.exists()
    assert ["Edit workflow" in client.get(f"/boards/{row.id}").text for row in (workflow, other_workflow)] == [
        True,
        False,
    ]


def test_a_workspace_admin_changes_and_removes_members_in_the_admin(admin_api, workspace):
    client, membership = create_client(admin_api.user), create_member(workspace, username="ada").memberships.get()
    client.post(f"{MEMBERS_URL}{membership.id}/change/", {"role": "admin", "user": UserFactory().id})
    assert get_roles(workspace) == {admin_api.user.username: "admin", "ada": "admin"}
    client.post(f"{MEMBERS_URL}{membership.id}/delete/", {"post": "yes"})
    assert get_roles(workspace) == {admin_api.user.username: "admin"}


def test_a_superuser_adds_an_existing_user(workspace):
    superuser, user = UserFactory(is_superuser=True, is_staff=True), UserFactory()
    create_client(superuser).post(f"{MEMBERS_URL}add/", {"workspace": workspace.id, "user": user.id, "role": "admin"})
    assert get_roles(workspace) == {user.username: "admin"}
    api, path = Api.for_member(is_superuser=True), f"/workspaces/{workspace.id}/members"
    api.assert_error(409, "POST", path, {"username": user.username})
    api.assert_error(400, "POST", path, {"username": "unknown"})


def test_a_workspace_keeps_one_active_admin(admin_api, workspace):
    create_member(workspace, "admin", is_active=False)
    member_api, client = Api.for_member(workspace), create_client(admin_api.user)
    membership_id, roles = admin_api.user.memberships.get().id, get_roles(workspace)
    all_ids = list(workspace.memberships.values_list("id", flat=True))
    for url, data in [
        (f"{MEMBERS_URL}{membership_id}/change/", {"role": "member"}),
        (f"{MEMBERS_URL}{membership_id}/delete/", {"post": "yes"}),
        (MEMBERS_URL, {"action": "delete_selected", "_selected_action": all_ids, "post": "yes"}),
    ]:
        assert "is the only admin" in client.post(url, data, follow=True).text
    admin_api.assert_error(409, "PATCH", get_member_path(admin_api), {"role": "member"})
    admin_api.assert_error(409, "DELETE", get_member_path(admin_api))
    assert get_roles(workspace) == roles

    admin_api("PATCH", get_member_path(member_api), {"role": "admin"})
    admin_api("DELETE", get_member_path(admin_api))
    admin_api.assert_error(404, "GET", f"/workspaces/{workspace.id}")


def test_a_member_may_leave(workspace):
    api = Api.for_member(workspace)
    api("DELETE", get_member_path(api))
    assert api("GET", "/workspaces")["total"] == 0


def test_the_last_superuser_stays_while_a_workspace_has_no_other_admin(admin_api):
    superuser = UserFactory(is_superuser=True, is_staff=True)
    client = create_client(superuser)
    client.post(f"/admin/auth/user/{admin_api.user.id}/delete/", {"post": "yes"})
    assert list(User.objects.all()) == [superuser]
    deactivation = {"username": superuser.username, "date_joined_0": "2026-01-01", "date_joined_1": "00:00"}
    for view, data in [("change", deactivation), ("delete", {"post": "yes"})]:
        response = client.post(f"/admin/auth/user/{superuser.id}/{view}/", data, follow=True)
        assert "1 workspace would have no active admin" in response.text
    assert User.objects.get().is_active


def test_pages_name_the_workspace_once_a_user_has_several(workflow, workspace):
    user = create_member(workspace, "admin", is_staff=True)
    client, task = create_client(user), TaskFactory(workflow=workflow, state="FAILED")

    def list_urls_with_name(urls):
        return [url for url in urls if workspace.name in client.get(url).text.rpartition('<main id="main">')[2]]

    board_urls = ["/inbox", f"/boards/{workflow.id}", f"/tasks/{task.id}"]
    assert list_urls_with_name(board_urls) == []
    WorkspaceFactory().members.add(user)
    assert list_urls_with_name(board_urls) == board_urls
    assert f"{workspace} / {workflow}</option>" in client.get("/admin/workflows/workflow/add/").text
    [result] = client.get("/admin/autocomplete/?app_label=tasks&model_name=task&field_name=parent").json()["results"]
    assert result["text"] == f"{workspace} / {task}"
