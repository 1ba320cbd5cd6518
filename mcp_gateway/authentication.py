"""Identifies the caller and its mode, which selects the tool list. Authorization is in `tasks.permissions`."""

from dataclasses import dataclass
from typing import Self
from uuid import UUID

from kandev.core.errors import ApplicationError, ValidationFailed
from mcp_gateway.registry import Mode
from tasks import authentication

NO_TASK_MESSAGE = "This connection has no task of its own. To work on one, start `run_mcp --mode task --task ID`."


class Unauthorized(ApplicationError):
    status = 401


@dataclass(frozen=True, kw_only=True)
class McpPrincipal(authentication.TaskPrincipal):
    mode: Mode = Mode.EXTERNAL

    @classmethod
    def from_principal(cls, principal: authentication.TaskPrincipal, mode: Mode) -> Self:
        return cls(**{**vars(principal), "mode": mode})

    @property
    def own_task_id(self) -> UUID:
        if not self.actor.task_id:
            raise ValidationFailed(NO_TASK_MESSAGE)
        return self.actor.task_id

    def resolve_task_id(self, task_id: UUID | None) -> UUID:
        """Return `task_id`, or by default the id of the caller's own task."""
        if not (task_id := task_id or self.actor.task_id):
            raise ValidationFailed(f"task_id: required. {NO_TASK_MESSAGE}", "task_id")
        return task_id


def authenticate_request(authorization: str, requested_mode: str) -> McpPrincipal:
    """A session's token fixes the mode. A user's token can request external or config mode."""
    if not (principal := authentication.authenticate_mcp(authentication.parse_bearer_token(authorization))):
        raise Unauthorized(
            "Send a valid token as `Authorization: Bearer TOKEN`; there is no OAuth sign-in. "
            "`manage.py token` creates one for a user. A session's token expires with its session."
        )
    allowed_modes = (principal.mode,) if principal.mode else (Mode.EXTERNAL, Mode.CONFIG)
    if requested_mode and requested_mode not in allowed_modes:
        raise ValidationFailed(f"mode: this token allows {' or '.join(allowed_modes)} mode. Omit or correct `?mode=`.")
    return McpPrincipal.from_principal(principal, Mode(requested_mode or allowed_modes[0]))
