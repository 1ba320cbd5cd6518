import asyncio
import os
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import UUID

from django.core.management.base import BaseCommand, CommandError, CommandParser

from kandev.core.errors import ApplicationError
from kandev.core.users import get_named_user
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Mode
from tasks import authentication, lifecycle, permissions
from tasks.actor import Actor
from tasks.lifecycle.rules import session_selection
lazy from mcp_gateway.attached_session import AttachedSession
lazy from mcp_gateway.transports.stdio import serve_tools
lazy from mcp_gateway.transports.stdio_proxy import StdioProxy


class Command(BaseCommand):
    help = "Serve one mode's MCP tools over stdin and stdout."
    requires_system_checks = ()  # They would import every view, which delays startup.

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--mode", required=True, choices=[mode.value for mode in Mode])
        parser.add_argument("--task", type=UUID, metavar="ID", help="Attach the agent to this task.")
        parser.add_argument("--user", default="", metavar="NAME", help="Act for this user. Default: the first admin.")

    def handle(self, *, mode: str, task: UUID | None, user: str, **_: Any) -> None:
        if token := os.environ.get("KANDEV_SESSION_TOKEN"):
            if task or user or not (url := os.environ.get("KANDEV_SERVER_URL")):
                raise CommandError("With KANDEV_SESSION_TOKEN, set KANDEV_SERVER_URL and omit --task and --user.")
            asyncio.run(StdioProxy(url, token).serve_tools())
        else:
            acting_user = get_named_user(user)
            principal = McpPrincipal.from_principal(authentication.build_agent_principal(acting_user), Mode(mode))
            if task:
                principal = _build_task_principal(principal, task)
            attached_session = (
                AttachedSession(principal, Actor.for_user(acting_user), task, Path.cwd()) if task else None
            )
            asyncio.run(serve_tools(principal, attached_session))


def _build_task_principal(principal: McpPrincipal, task_id: UUID) -> McpPrincipal:
    """Select the task's tool list now, because tools/list must work even while the session cannot attach."""
    try:
        task = permissions.get_task(principal, task_id)
    except ApplicationError as error:
        raise CommandError(f"{error.message} Check --task, and that KANDEV_DATA_DIR is the server's.") from None
    with lifecycle.lock_task(task) as task:
        mode, autopilot = session_selection.get_mcp_mode(task), session_selection.should_ask_parent(task)
    if principal.mode != mode:
        raise CommandError(f"An agent on that task works in {mode} mode. Pass --mode {mode}.")
    return replace(principal, autopilot=autopilot)
