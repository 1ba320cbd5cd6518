import asyncio
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand

from kandev.auth import views
from kandev.demo import event_printer, fixtures
from kandev.server import http_server
from tasks.git.commands import run_git
from tasks.runner.sandbox_probe import find_sandbox_problem


class Command(BaseCommand):
    """`kandev.cli` gives this command a temporary data directory."""

    help = "Watch a parent delegate to three subtasks and land their work on main, in a temporary directory."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--keep", action="store_true", help="keep serving until interrupted")
        parser.add_argument("--port", type=int, default=0, help="default: any free port")

    def handle(self, *, keep: bool, port: int, **_: Any) -> None:
        with http_server.open_listener("127.0.0.1", port) as listener:
            repository_path = Path(settings.DATA_DIR) / "textkit"
            sandbox_problem = find_sandbox_problem()
            parent = fixtures.create_demo_task(repository_path, uses_sandbox=not sandbox_problem)
            sign_in_hint = views.format_sign_in_hint(http_server.get_local_url(listener))

            async def run_demo() -> None:
                await event_printer.print_events_until_completed(parent, self._write_line)
                self._write_line(await asyncio.to_thread(_describe_landing, repository_path))
                if keep:
                    self._write_line(f"{sign_in_hint}\nCtrl-C stops the server and removes its directory.")
                    await asyncio.Event().wait()

            banner = "The server, git, ACP and MCP are real. Only the agent's choices are scripted.\n"
            if sandbox_problem:
                banner += f"The demo's own agent runs without a sandbox. Yours would wait: {sandbox_problem}\n"
            http_server.run_server(listener, runs_agents=True, banner=banner, run_foreground=run_demo)

    def _write_line(self, line: str) -> None:
        self.stdout.write(line)
        self.stdout.flush()


def _describe_landing(repository_path: Path) -> str:
    log = run_git(repository_path, "log", "--graph", "--no-color", "--format=%h %s", fixtures.BASE_BRANCH, "--")
    return (
        f"\n{log}\n\nThe parent was woken once, and is COMPLETED. Its subtasks' work passed the checks together,\n"
        f"and has landed on {fixtures.BASE_BRANCH} in {repository_path}"
    )
