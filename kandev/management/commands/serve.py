from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand

from kandev.auth import views
from kandev.core.server_url import DEFAULT_PORT
from kandev.server import http_server


class Command(BaseCommand):
    help = "Serve the board, the admin, REST and MCP, and run jobs and agents, in one process."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=DEFAULT_PORT)
        parser.add_argument("--no-agents", action="store_true", help="run no agents; use `run_agents` for them")

    def handle(self, *, host: str, port: int, no_agents: bool, **_: Any) -> None:
        with http_server.open_listener(host, port) as listener:
            url = settings.KANDEV_URL or http_server.get_local_url(listener)
            banner = f"Serving {url} from {settings.DATA_DIR}\n{views.format_sign_in_hint(url)}".strip()
            http_server.run_server(listener, runs_agents=not no_agents, banner=banner)
