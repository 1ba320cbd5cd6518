"""Turning credentials into a `TaskPrincipal`. `tasks.permissions` decides what it may do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from django.contrib.auth.models import User
from django.db.models import Exists, F, QuerySet

from kandev.core.db.compiled_query import compiled_rows
from kandev.core.tokens import SESSION_TOKEN_PREFIX, hash_text
from tasks.actor import Actor
from tasks.models import ENDED_SESSION_STATES, Task, TaskSession
from workflows.authentication import authenticate_token, get_workspace_ids
from workflows.models import CodeHost
from workflows.permissions import Principal


@dataclass(frozen=True, kw_only=True)
class TaskPrincipal(Principal):
    actor: Actor
    mode: str = ""  # A session's MCP mode: task or office.
    has_listed_tools: bool = False
    autopilot: bool = False  # A session whose questions go to its parent's agent.
    has_code_host: bool = True  # It is looked up only for a session, whose tool list it shortens.
    # By task id. `lock_task_for_update` calls each once, under the lock, to refuse a request from a stale page.
    task_preconditions: dict[UUID, Callable[[Task], None]] = field(default_factory=dict, compare=False)


class _SessionRow(NamedTuple):
    id: UUID
    task_id: UUID
    workspace_id: UUID
    token_hash: str | None
    mode: str
    has_listed_tools: bool
    autopilot: bool
    has_code_host: bool


def _filter_live_sessions() -> QuerySet[TaskSession]:
    sessions = TaskSession.objects.exclude(state__in=ENDED_SESSION_STATES)
    return sessions.annotate(workspace_id=F("task__workspace"), has_code_host=Exists(CodeHost.objects.all()))


@compiled_rows(_SessionRow)
def _select_session_by_token(token_hash: str) -> QuerySet[TaskSession]:
    return _filter_live_sessions().filter(token_hash=token_hash).order_by()


@compiled_rows(_SessionRow)
def _select_session_by_id(session_id: UUID) -> QuerySet[TaskSession]:
    return _filter_live_sessions().filter(id=session_id).order_by()


def parse_bearer_token(header: str) -> str:
    """The token in an Authorization header; empty if there is none."""
    scheme, _, token = header.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def authenticate_rest(token: str) -> TaskPrincipal | None:
    """REST accepts only a user's token, and treats the caller as that user."""
    user = authenticate_token(token)
    return build_user_principal(user) if user else None


def authenticate_mcp(token: str) -> TaskPrincipal | None:
    """A session's token identifies its agent. A user's token identifies that user's agent, to which gates apply."""
    if token.startswith(SESSION_TOKEN_PREFIX):
        return _build_session_principal(_select_session_by_token(hash_text(token)))
    user = authenticate_token(token)
    return build_agent_principal(user) if user else None


def authenticate_attached_session(session_id: UUID) -> TaskPrincipal | None:
    """An attached session has no token. Return None once it has ended."""
    return _build_session_principal(_select_session_by_id(session_id))


def build_user_principal(user: User) -> TaskPrincipal:
    return TaskPrincipal(user=user, workspace_ids=get_workspace_ids(user), actor=Actor.for_user(user))


def build_agent_principal(user: User) -> TaskPrincipal:
    return TaskPrincipal(user=user, workspace_ids=get_workspace_ids(user), actor=Actor.for_user_agent(user))


def _build_session_principal(sessions: Sequence[_SessionRow]) -> TaskPrincipal | None:
    if not sessions:
        return None
    [session] = sessions
    return TaskPrincipal(
        user=None,
        workspace_ids=frozenset([session.workspace_id]),
        actor=Actor.for_session(session.id, session.task_id, session.token_hash),
        mode=session.mode,
        has_listed_tools=session.has_listed_tools,
        autopilot=session.autopilot,
        has_code_host=session.has_code_host,
    )
