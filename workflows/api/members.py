"""Routes for a workspace's members and invitations."""

from datetime import datetime
from typing import Literal, TypedDict
from uuid import UUID

from kandev.core.api.routing import Routes
from kandev.core.pagination import Page, PageQuery
from kandev.core.serialization import select_fields
from kandev.core.server_url import get_server_url
from workflows import models, permissions
from workflows.permissions import Principal
from workflows.schemas import requests
from workflows.schemas.responses import ResourceResponse
from workflows.services import invitations, members

routes = Routes()


class Member(TypedDict):
    """`id` identifies the membership. `is_active` is false if the user's account is deactivated."""

    id: UUID
    workspace_id: UUID
    user_id: int
    username: str
    is_active: bool
    role: Literal["member", "admin"]
    created_at: datetime
    updated_at: datetime


class Invitation(ResourceResponse):
    """`created_by` and `accepted_by` are usernames."""

    workspace_id: UUID
    role: Literal["member", "admin"]
    status: Literal["pending", "accepted", "expired", "revoked"]
    expires_at: datetime
    created_by: str | None
    accepted_by: str | None


class IssuedInvitation(Invitation):
    token: str
    url: str


def _serialize_member(membership: models.Membership) -> Member:
    user = membership.user
    return select_fields(Member, vars(membership), username=user.get_username(), is_active=user.is_active)


def _serialize_invitation(invitation: models.Invitation, status: invitations.Status) -> Invitation:
    users = {"created_by": invitation.created_by, "accepted_by": invitation.accepted_by}
    usernames = {name: user and user.get_username() for name, user in users.items()}
    return select_fields(Invitation, vars(invitation), status=status, **usernames)


@routes.add("GET", "workspaces/{id}/members", "list_members", items_key="members")
def list_members(principal: Principal, id: UUID, query: PageQuery) -> Page[Member]:
    permissions.require_workspace(principal, id)
    page = query.window.paginate_queryset(models.Membership.objects.filter(workspace=id).select_related("user"))
    return Page(list(map(_serialize_member, page.items)), page.total)


@routes.add("POST", "workspaces/{id}/members", "add_member", status=201)
def add_member(principal: Principal, id: UUID, body: requests.NewMember) -> Member:
    """Staff only. A workspace admin creates an invitation instead."""
    return _serialize_member(members.add_member(principal, id, body.username, models.Role(body.role)))


@routes.add("PATCH", "members/{id}", "update_member")
def update_member(principal: Principal, id: UUID, body: requests.MemberPatch) -> Member:
    """Workspace admins only. A workspace's last admin cannot be demoted."""
    return _serialize_member(members.set_role(principal, id, models.Role(body.role)))


@routes.add("DELETE", "members/{id}", "remove_member", status=204)
def remove_member(principal: Principal, id: UUID) -> None:
    """A workspace admin removes any member, and a member only themself. The last admin cannot be removed."""
    members.remove_member(principal, id)


@routes.add("GET", "workspaces/{id}/invitations", "list_invitations", items_key="invitations")
def list_invitations(principal: Principal, id: UUID, query: PageQuery) -> Page[Invitation]:
    """Workspace admins only."""
    permissions.require_workspace_admin(principal, id)
    rows = models.Invitation.objects.filter(workspace=id).select_related("created_by", "accepted_by")
    page = query.window.paginate_queryset(rows)
    return Page(
        list(map(_serialize_invitation, page.items, invitations.list_statuses(page.items), strict=True)), page.total
    )


@routes.add("POST", "workspaces/{id}/invitations", "create_invitation", status=201)
def create_invitation(principal: Principal, id: UUID, body: requests.NewInvitation) -> IssuedInvitation:
    """Workspace admins only. `url` and `token` appear in this response only."""
    invitation, secret = invitations.create_invitation(principal, id, body)
    return {
        **_serialize_invitation(invitation, invitations.Status.PENDING),
        "token": secret,
        "url": invitations.build_link(get_server_url(), secret),
    }


@routes.add("POST", "invitations/{id}/revoke", "revoke_invitation")
def revoke_invitation(principal: Principal, id: UUID) -> Invitation:
    """Workspace admins only. An accepted invitation cannot be revoked: remove the member instead."""
    return _serialize_invitation(invitations.revoke_invitation(principal, id), invitations.Status.REVOKED)


@routes.add("POST", "invitations/accept", "accept_invitation")
def accept_invitation(principal: Principal, body: requests.InvitationToken) -> Member:
    """The caller joins the invitation's workspace. A person without an account opens the invitation's `url` instead."""
    return _serialize_member(invitations.accept_invitation(body.token, permissions.require_user(principal)))
