"""The user, agent or system component that performs an operation."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self
from uuid import UUID

from django.contrib.auth.models import User


class ActorKind(StrEnum):
    USER = "person"
    AGENT = "agent"
    SYSTEM = "system"


@dataclass(frozen=True, kw_only=True)
class Actor:
    """An agent has a session, or only a `user` if it calls with that user's token. Gates apply to it either way."""

    kind: ActorKind
    name: str  # For display only.
    user: User | None = None
    session_id: UUID | None = None
    task_id: UUID | None = None
    token_hash: str | None = None  # A launched agent's calls are accepted only while this is its session's token.
    is_reviewer: bool = False  # Set only on the actor of a unit of work, whose `name` is then its profile's.

    @classmethod
    def for_user(cls, user: User) -> Self:
        return cls(kind=ActorKind.USER, name=user.get_username(), user=user)

    @classmethod
    def for_user_agent(cls, user: User) -> Self:
        return cls(kind=ActorKind.AGENT, name=f"{user.get_username()}'s agent", user=user)

    @classmethod
    def for_session(cls, session_id: UUID, task_id: UUID, token_hash: str | None = None) -> Self:
        name = f"agent of {str(task_id)[:8]}"
        return cls(kind=ActorKind.AGENT, name=name, session_id=session_id, task_id=task_id, token_hash=token_hash)

    @property
    def is_user(self) -> bool:
        return self.kind == ActorKind.USER

    @property
    def is_agent(self) -> bool:
        return self.kind == ActorKind.AGENT


SYSTEM_ACTOR = Actor(kind=ActorKind.SYSTEM, name="kandev")
