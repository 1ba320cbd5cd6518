"""Generates docs/mcp-tools.md from the tool registry."""

from collections.abc import Iterator

import mcp_gateway.tools  # noqa: F401  Registers the tools.
from mcp_gateway.json_schema import Schema
from mcp_gateway.registry import TOOLS, Effect, Mode, Tool

HEADER = """\
# MCP tools

Generated from the tools' definitions by `manage.py mcp_reference > docs/mcp-tools.md`. Each description is the one
that agents read. [MCP](mcp.md) says how to connect, and what all tools have in common.
"""
_EFFECT_LABELS = {Effect.READS: "read-only", Effect.ADDS: "not destructive", Effect.OVERWRITES: "destructive"}
_AUTOPILOT_NOTES = {
    None: "",
    True: " (only for an autopilot subtask)",
    False: " (in task mode, not for an autopilot subtask)",
}


def render_tool_reference() -> str:
    overview = [_format_row("Tool", *Mode, "Hint"), _format_row(*["---"] * (len(Mode) + 2))]
    for tool in TOOLS:
        mode_cells = ("yes" if mode in tool.modes else "" for mode in Mode)
        overview.append(_format_row(f"[`{tool.name}`](#{tool.name})", *mode_cells, _EFFECT_LABELS[tool.effect]))
    return "\n".join([HEADER, *overview, *(line for tool in TOOLS for line in _render_section(tool))]) + "\n"


def _render_section(tool: Tool) -> Iterator[str]:
    yield from ("", f"## {tool.name}", "", tool.definition["description"], "")
    yield f"Modes: {', '.join(tool.modes)}{_AUTOPILOT_NOTES[tool.autopilot]}."
    if tool.needs_code_host:
        yield "A task's session lists it only if a code host is connected."
    if arguments := list(_render_arguments(tool.definition["inputSchema"])):
        yield from ("", _format_row("Argument", "Type", "Required", "Notes"), _format_row(*["---"] * 4), *arguments)


def _render_arguments(schema: Schema, prefix: str = "") -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        default = f"Default: `{str(field['default']).lower()}`." if "default" in field else ""
        notes = f"{field.get('description', '')} {default}".strip()
        yield _format_row(
            f"`{prefix}{name}`", _format_type(field), "yes" if name in schema.get("required", ()) else "", notes
        )
        yield from _render_arguments(field.get("items", {}), f"{prefix}{name}[].")
        for variant in (field, *field.get("anyOf", ())):
            yield from _render_arguments(variant, f"{prefix}{name}.")


def _format_type(schema: Schema) -> str:
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if "anyOf" in schema:
        return " or ".join(map(_format_type, schema["anyOf"]))
    return f"list of {_format_type(schema['items'])}" if "items" in schema else str(schema.get("type", "any"))


def _format_row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
