"""The tool registry. tools/list and tools/call both read it, so a tool is callable only in the modes that list it."""

import inspect
from bisect import insort
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, StrEnum
from functools import cached_property
from operator import attrgetter
from typing import Any

from pydantic import BaseModel, create_model

from kandev.core.types import RequestModel
from mcp_gateway.json_schema import build_compact_schema

TOOL_NAME_SUFFIX = "_kandev"
type Result = dict[str, Any]
# A tool can defer slow work that needs no database by returning a function, which runs outside the database threads.
# A coroutine function runs on the event loop.
type ToolResult = Result | Callable[[], Result] | Callable[[], Awaitable[Result]]


class Mode(StrEnum):
    TASK = "task"
    OFFICE = "office"
    REVIEW = "review"
    CONFIG = "config"
    EXTERNAL = "external"


class Effect(Enum):
    """MCP tool annotations. An omitted one has the protocol's default: not read-only, destructive, open-world."""

    READS = {"readOnlyHint": True, "openWorldHint": False}
    ADDS = {"destructiveHint": False, "openWorldHint": False}
    OVERWRITES = {"openWorldHint": False}


@dataclass(frozen=True)
class Tool:
    """Wraps `function(principal, [fields], *, arguments)`, where `fields` is a request model shared with REST."""

    name: str
    function: Callable[..., ToolResult]
    modes: tuple[Mode, ...]
    effect: Effect
    autopilot: bool | None  # True: only for an autopilot subtask. False: for every other caller. None: for all.
    needs_code_host: bool  # It is not listed for a session while no code host exists, which saves its tokens.

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)

    @cached_property
    def keyword_fields(self) -> dict[str, Any]:
        """The keyword-only parameters, as pydantic field definitions."""
        return {
            name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
            for name, parameter in self._parameters.items()
            if parameter.kind == parameter.KEYWORD_ONLY
        }

    @cached_property
    def rest_model(self) -> type[BaseModel] | None:
        return self._parameters["fields"].annotation if "fields" in self._parameters else None

    @cached_property
    def arguments_model(self) -> type[BaseModel]:
        return create_model(self.name, __base__=self.rest_model or RequestModel, **self.keyword_fields)

    @cached_property
    def definition(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": " ".join((self.function.__doc__ or "").split()),
            "inputSchema": build_compact_schema(self.arguments_model, keyword_fields=self.keyword_fields),
            "annotations": self.effect.value,
        }


TOOLS: list[Tool] = []  # Sorted by name, so that the order does not depend on the import order.


def register_tool[Function: Callable[..., ToolResult]](
    name: str, *modes: Mode, effect: Effect, autopilot: bool | None = None, needs_code_host: bool = False
) -> Callable[[Function], Function]:
    """Add the decorated function to `TOOLS`. Its docstring is the description that agents read."""

    def register_function(function: Function) -> Function:
        insort(TOOLS, Tool(name, function, modes, effect, autopilot, needs_code_host), key=attrgetter("name"))
        return function

    return register_function
