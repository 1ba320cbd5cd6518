"""Changes to a workspace's members. Each holds the workspace's lock, so that concurrent changes keep one admin."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from kandev.core.errors import Conflict, Forbidden, ValidationFailed
from kandev.core.text import format_count
from kandev.core.users import get_first_admin
from workflows import references
from workflows.models import Membership, Role, Workspace
from workflows.permissions import Principal, get_visible, require_workspace_admin
from workflows.queries import lock_workspace


@transaction.atomic
def add_member(principal: Principal, workspace_id: UUID, username: str, role: Role) -> Membership:
    """Staff only: the result reveals whether `username` exists, and that user is not asked."""
    require_workspace_admin(principal, workspace_id)
    if not principal.is_staff:
        raise Forbidden("Only staff add a member by username. Create an invitation instead.")
    lock_workspace(workspace_id)
    if not (user := User.objects.filter(username=username, is_active=True).first()):
        raise ValidationFailed(f'There is no active user "{username}". Create an invitation instead.', "username")
    membership, is_new = Membership.objects.get_or_create(workspace_id=workspace_id, user=user, defaults={"role": role})
    if not is_new:
        raise Conflict(f'"{username}" is already in this workspace, as {membership.role}. Change that role instead.')
    return membership


@transaction.atomic
def set_role(principal: Principal, membership_id: UUID, role: Role) -> Membership:
    membership = _lock_membership(principal, membership_id)
    require_workspace_admin(principal, membership.workspace_id)
    if role != Role.ADMIN:
        _require_other_admin(membership)
    membership.role = role
    membership.save()
    return membership


@transaction.atomic
def remove_member(principal: Principal, membership_id: UUID) -> None:
    """An admin removes anyone, and a member only themself."""
    membership = _lock_membership(principal, membership_id)
    if membership.user != principal.user:
        require_workspace_admin(principal, membership.workspace_id)
    _require_other_admin(membership)
    references.require_unreferenced([membership])
    membership.delete()


@contextmanager
def keep_workspaces_administered() -> Iterator[None]:
    """Wrap a change to user accounts, and roll it back if it leaves a workspace with no one who can administer it.

    An active superuser administers every workspace, so a superuser can always deactivate another user.
    """
    with transaction.atomic():
        # The locks serialize concurrent changes, such as two superusers who deactivate each other.
        list(User.objects.filter(is_superuser=True).order_by("id").select_for_update(no_key=True))
        previous_workspaces = _find_workspaces_without_admin()
        yield
        if workspaces := _find_workspaces_without_admin() - previous_workspaces:
            raise Conflict(
                f"{format_count(len(workspaces), 'workspace')} would have no active admin, and there would be no "
                "active superuser. Make another user an admin or a superuser first."
            )


def _find_workspaces_without_admin() -> set[Workspace]:
    if get_first_admin():
        return set()
    return set(Workspace.objects.exclude(id__in=_filter_active_admins().values("workspace")))


def _filter_active_admins() -> QuerySet[Membership]:
    return Membership.objects.filter(role=Role.ADMIN, user__is_active=True)


def _lock_membership(principal: Principal, membership_id: UUID) -> Membership:
    lock_workspace(get_visible(principal, Membership, membership_id).workspace_id)
    return get_visible(principal, Membership, membership_id)


def _require_other_admin(membership: Membership) -> None:
    if list(_filter_active_admins().filter(workspace=membership.workspace_id)[:2]) == [membership]:
        raise Conflict(
            f'"{membership.user}" is the only admin of "{membership.workspace}". Make another member an admin first.'
        )
