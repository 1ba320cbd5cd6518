"""Derives the admin's model permissions from workspace roles. The admin's querysets then limit the rows."""

from typing import Any

from django.core.exceptions import PermissionDenied

from workflows.models import Role

PASSWORD_BACKEND = "django.contrib.auth.backends.ModelBackend"


def _build_permissions(app_label: str, *model_names: str, actions: str = "view add change delete") -> set[str]:
    return {f"{app_label}.{action}_{name}" for name in model_names for action in actions.split()}


_WORKSPACE_ADMIN_PERMISSIONS = frozenset(
    _build_permissions("workflows", "workflow", "savedprompt", "membership", "invitation", "apitoken")
    | _build_permissions("workflows", "workspace", actions="view add change")
)
# These pages contain commands or host paths, or delete rows that do.
_STAFF_ADMIN_PERMISSIONS = _WORKSPACE_ADMIN_PERMISSIONS.union(
    _build_permissions("workflows", "workspace", "repository", "codehost", "agentprofile"),
    _build_permissions("tasks", "task"),
    _build_permissions("tasks", "tasksession", "run", "operation", "taskevent", actions="view"),
)


def get_role_permissions(user: Any) -> frozenset[str]:
    """Empty unless `user` has the role admin in a workspace. Cached on `user`, which lasts for one request."""
    if not hasattr(user, "role_permissions"):
        permissions = _STAFF_ADMIN_PERMISSIONS if user.is_staff else _WORKSPACE_ADMIN_PERMISSIONS
        is_admin = user.is_active and user.memberships.filter(role=Role.ADMIN).exists()
        user.role_permissions = permissions if is_admin else frozenset()
    return user.role_permissions  # type: ignore[no-any-return]


class RoleBackend:
    """It must precede `ModelBackend`. It has no `get_user`, so Django never stores it in a session."""

    def authenticate(self, request: Any) -> None:
        return None

    def has_perm(self, user: Any, permission: str, obj: Any = None) -> bool:
        return _decide_access(user, permission in get_role_permissions(user))

    def has_module_perms(self, user: Any, app_label: str) -> bool:
        return _decide_access(user, any(name.startswith(f"{app_label}.") for name in get_role_permissions(user)))


def _decide_access(user: Any, is_granted: bool) -> bool:
    """Stop at this backend unless `user` is staff: a former staff user may still have permissions and groups."""
    if not is_granted and not user.is_staff:
        raise PermissionDenied
    return is_granted
