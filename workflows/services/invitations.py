"""Creating, revoking and accepting invitations."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from enum import StrEnum
from functools import cache
from uuid import UUID

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from kandev.core.errors import Conflict, NotFound
from kandev.core.tokens import INVITATION_TOKEN_PREFIX, generate_token, hash_text
from workflows.authentication import get_administered_workspace_ids
from workflows.models import Invitation, Membership, Role
from workflows.permissions import Principal, get_visible, require_workspace_admin
from workflows.queries import lock_workspace
from workflows.schemas.requests import NewInvitation


class Status(StrEnum):
    PENDING = "pending"
    ACCEPTED = "accepted"
    EXPIRED = "expired"
    REVOKED = "revoked"


_STATUS_MESSAGES = {
    Status.ACCEPTED: "This invitation has already been used. If you accepted it, sign in. Otherwise ask for a new one.",
    Status.EXPIRED: "This invitation has expired. Ask an admin of the workspace for a new one.",
    Status.REVOKED: "This invitation was revoked. Ask an admin of the workspace for a new one.",
}


def list_statuses(invitations: Iterable[Invitation]) -> list[Status]:
    """Runs one query per creator, not per invitation."""
    get_workspace_ids = cache(get_administered_workspace_ids)
    return [_derive_status(invitation, get_workspace_ids) for invitation in invitations]


def get_status(invitation: Invitation) -> Status:
    return _derive_status(invitation, get_administered_workspace_ids)


def _derive_status(invitation: Invitation, get_workspace_ids: Callable[[User], frozenset[UUID]]) -> Status:
    if invitation.accepted_at:
        return Status.ACCEPTED
    if invitation.revoked_at:
        return Status.REVOKED
    if invitation.expires_at <= timezone.now():
        return Status.EXPIRED
    # Otherwise a removed or demoted admin could regain the role with a link that they created earlier.
    if not (creator := invitation.created_by) or invitation.workspace_id not in get_workspace_ids(creator):
        return Status.REVOKED
    return Status.PENDING


def build_link(server_url: str, secret: str) -> str:
    return f"{server_url}/invitations/{secret}"


def create_invitation(principal: Principal, workspace_id: UUID, request: NewInvitation) -> tuple[Invitation, str]:
    """Return the invitation and its secret, which is not stored."""
    secret = generate_token(INVITATION_TOKEN_PREFIX)
    invitation = Invitation.objects.create(
        created_by=require_workspace_admin(principal, workspace_id),
        workspace_id=workspace_id,
        role=request.role,
        name=request.name,
        hash=hash_text(secret),
        expires_at=timezone.now() + timedelta(days=request.expires_in_days),
    )
    return invitation, secret


@transaction.atomic
def revoke_invitation(principal: Principal, invitation_id: UUID) -> Invitation:
    lock_workspace(get_visible(principal, Invitation, invitation_id).workspace_id)
    invitation = get_visible(principal, Invitation, invitation_id)
    if invitation.accepted_at:
        recipient = invitation.accepted_by or "a deleted user"
        raise Conflict(f'"{invitation}" was already accepted by {recipient}. Remove that member instead.')
    invitation.revoked_at = invitation.revoked_at or timezone.now()
    invitation.save()
    return invitation


def get_invitation(secret: str, user: User | None) -> Invitation:
    """Return the invitation if it is pending, or if `user` accepted it and is still a member: a repeated request."""
    if not (invitation := Invitation.objects.filter(hash=hash_text(secret)).first()):
        raise NotFound("This invitation link is not valid. Check that it is complete, or ask for a new one.")
    status = get_status(invitation)
    is_repeated = user and invitation.accepted_by == user and find_membership(invitation, user)
    if status != Status.PENDING and not is_repeated:
        raise Conflict(_STATUS_MESSAGES[status])
    return invitation


def find_membership(invitation: Invitation, user: User) -> Membership | None:
    """Return the membership of `user` if it has the role of `invitation` or a higher one."""
    memberships = user.memberships.filter(workspace=invitation.workspace_id)
    return memberships.filter(role__in=(invitation.role, Role.ADMIN)).first()


@transaction.atomic
def accept_invitation(secret: str, user: User) -> Membership:
    """If `user` already has the role, the invitation stays pending, so an admin who tests a link does not use it up."""
    lock_workspace(get_invitation(secret, user).workspace_id)
    invitation = get_invitation(secret, user)
    if membership := find_membership(invitation, user):
        return membership
    invitation.accepted_at, invitation.accepted_by = timezone.now(), user
    invitation.save()
    return user.memberships.update_or_create(workspace=invitation.workspace, defaults={"role": invitation.role})[0]
