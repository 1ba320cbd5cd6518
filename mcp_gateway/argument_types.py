"""Argument types shared by several tools."""

from typing import Annotated
from uuid import UUID

from pydantic import BeforeValidator, Field, ValidationInfo

from mcp_gateway.authentication import NO_TASK_MESSAGE, McpPrincipal


def _resolve_self(value: object, info: ValidationInfo) -> object:
    if value != "self":
        return value
    assert isinstance(info.context, McpPrincipal)
    if not info.context.actor.task_id:
        raise ValueError(NO_TASK_MESSAGE)
    return info.context.actor.task_id


# Models often send "" for an id that they do not have.
_BLANK_TO_NONE = BeforeValidator(lambda value: None if value == "" else value)
TaskId = Annotated[UUID, BeforeValidator(_resolve_self)]
OptionalId = Annotated[UUID | None, _BLANK_TO_NONE]
OptionalTaskId = Annotated[TaskId | None, _BLANK_TO_NONE]
OwnTaskId = Annotated[OptionalTaskId, Field(description="Default: yours.")]
Offset = Annotated[int, Field(ge=0, description="The last result's next_offset.")]
