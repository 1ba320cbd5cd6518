from typing import Any

from django.core.management.base import BaseCommand

from mcp_gateway.reference_docs import render_tool_reference


class Command(BaseCommand):
    help = "Print the reference of all MCP tools, as Markdown."

    def handle(self, **_: Any) -> str:
        return render_tool_reference()
