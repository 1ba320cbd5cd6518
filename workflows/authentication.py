from importlib import import_module
from uuid import UUID

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.http import HttpRequest

from kandev.core.db.compiled_query import compiled_query
from kandev.core.tokens import hash_text
from workflows.models import Membership, Role, Workspace


@compiled_query
def _select_token_users(token_hash: str) -> QuerySet[User]:
    users = User.objects.filter(api_tokens__hash=token_hash, is_active=True)
    return users.only("username", "is_active", "is_staff", "is_superuser")


@compiled_query
def _select_workspace_ids() -> QuerySet[Workspace, UUID]:
    return Workspace.objects.order_by().values_list("id", flat=True)


@compiled_query
def _select_member_workspace_ids(user_id: int) -> QuerySet[Membership, UUID]:
    return Membership.objects.filter(user=user_id).order_by().values_list("workspace", flat=True)


def authenticate_token(secret: str) -> User | None:
    return next(iter(_select_token_users(hash_text(secret))), None)


def find_session_user(session_key: str | None) -> User | None:
    """None once the user has signed out, was deactivated, or has changed their password."""
    request = HttpRequest()
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(session_key)
    user = auth.get_user(request)
    return user if isinstance(user, User) else None


def get_workspace_ids(user: User) -> frozenset[UUID]:
    if not user.is_active:
        return frozenset()
    return frozenset(_select_workspace_ids() if user.is_superuser else _select_member_workspace_ids(user.pk))


def get_administered_workspace_ids(user: User) -> frozenset[UUID]:
    """Staff administer all of their workspaces: they define the commands that the host runs, so no role limits them."""
    if user.is_staff or user.is_superuser or not user.is_active:
        return get_workspace_ids(user)
    return frozenset(Membership.objects.filter(user=user, role=Role.ADMIN).values_list("workspace", flat=True))
