"""Lists a mode's tools, and validates and dispatches tool calls."""

import inspect
import logging
from contextlib import nullcontext
from functools import cache
from typing import Any, cast, get_args

from django.db import connection
from pydantic import BaseModel, ValidationError

import mcp_gateway.tools  # noqa: F401  Registers the tools.
from kandev.core import thread_pool
from kandev.core.db import encrypted_field
from kandev.core.db.transactions import read_snapshot
from kandev.core.errors import ApplicationError, ValidationFailed
from kandev.core.masking import mask_json
from kandev.core.text import truncate_text
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.json_schema import format_schema
from mcp_gateway.registry import TOOL_NAME_SUFFIX, TOOLS, Effect, Mode, Result, Tool, ToolResult

logger = logging.getLogger(__name__)
INTERNAL_ERROR_MESSAGE = "Internal error; see Kandev's log. Check whether the call took effect, then call again."


@cache
def get_tools(mode: Mode, autopilot: bool = False) -> dict[str, Tool]:
    return {tool.name: tool for tool in TOOLS if mode in tool.modes and tool.autopilot in (None, autopilot)}


@cache
def list_tools(mode: Mode, autopilot: bool = False, has_code_host: bool = False) -> Result:
    """Return the result of tools/list."""
    tools = get_tools(mode, autopilot).values()
    return {"tools": [tool.definition for tool in tools if has_code_host or not tool.needs_code_host]}


async def call_tool(principal: McpPrincipal, name: str, arguments: dict[str, Any]) -> Result:
    return await resolve_result(await thread_pool.run_in_database_thread(try_run_tool, principal, name, arguments))


async def resolve_result(result: ToolResult) -> Result:
    """Run the tool's deferred function, if it returned one."""
    if inspect.iscoroutinefunction(result):
        return cast(Result, await result())
    return cast(Result, await thread_pool.run_in_git_thread(result)) if callable(result) else result


def try_run_tool(principal: McpPrincipal, name: str, arguments: dict[str, Any]) -> ToolResult:
    """Return any exception as `{"error": …}`: a model reads a failed result, but may never see a protocol error."""
    try:
        return run_tool(principal, name, arguments)
    except ApplicationError as error:
        return {"error": error.message}
    except ValidationError as error:  # From a REST request model that the tool built from its arguments.
        return {"error": ValidationFailed.from_pydantic(error).message}
    except Exception:
        logger.exception("task=%s %s failed.", principal.actor.task_id, name)
        connection.close_if_unusable_or_obsolete()  # The database may have restarted.
        return {"error": INTERNAL_ERROR_MESSAGE}


def run_tool(principal: McpPrincipal, name: str, arguments: dict[str, Any]) -> ToolResult:
    tool = _get_tool(principal, name)
    model = tool.arguments_model
    if principal.actor.session_id and tool.effect != Effect.READS:  # An agent's summary or question may quote a secret.
        if encrypted_field.is_reload_due():
            encrypted_field.register_stored_secrets()
        arguments = mask_json(arguments)
    try:
        validated = model.model_validate(_drop_nulls(model, arguments), context=principal)
    except ValidationError as error:
        message = truncate_text(ValidationFailed.from_pydantic(error).message, 2000)
        raise ValidationFailed(f"{message} {_format_usage(tool, error)}") from None
    keywords = {key: getattr(validated, key) for key in tool.keyword_fields}
    rest_fields = {key: getattr(validated, key) for key in validated.model_fields_set - keywords.keys()}
    positional = [tool.rest_model.model_construct(**rest_fields)] if tool.rest_model else []
    with read_snapshot() if tool.effect == Effect.READS else nullcontext():
        return tool.function(principal, *positional, **keywords)


def _get_tool(principal: McpPrincipal, name: str) -> Tool:
    tools = get_tools(principal.mode, principal.autopilot)
    if tool := tools.get(name):
        return tool
    suffixed_name = name + TOOL_NAME_SUFFIX
    hint = f"Call {suffixed_name}." if suffixed_name in tools else f"The tools are: {', '.join(tools)}."
    raise ValidationFailed(f"There is no tool {truncate_text(name, 100)} in {principal.mode} mode. {hint}")


def _drop_nulls(model: type[BaseModel], arguments: Any) -> Any:
    """Some clients send null for every omitted argument. Keep a null only if the field's default is None too."""
    if not isinstance(arguments, dict):
        return arguments
    retained = {}
    for name, value in arguments.items():
        field = model.model_fields.get(name)
        item_type = next(iter(get_args(field.annotation)), None) if field else None
        if isinstance(value, list) and isinstance(item_type, type) and issubclass(item_type, BaseModel):
            value = [_drop_nulls(item_type, item) for item in value]
        if value is not None or not field or field.default is None:
            retained[name] = value
    return retained


def _format_usage(tool: Tool, error: ValidationError) -> str:
    names = [name + " (required)" * field.is_required() for name, field in tool.arguments_model.model_fields.items()]
    invalid_names = {detail["loc"][0] for detail in error.errors() if detail["loc"]}
    shapes = [
        f" {name} has the shape {format_schema(schema)}."
        for name, schema in tool.definition["inputSchema"].get("properties", {}).items()
        if name in invalid_names and not format_schema(schema).isalpha()
    ]
    usage = f"{tool.name} takes: {', '.join(names) or 'no arguments'}."
    return f"Correct the arguments and call again. {usage}{''.join(shapes)}"
