from typing import Any

import uvloop
from django.conf import settings
from django.core.management import BaseCommand, CommandError

from kandev.server.services import Services, acquire_runner_lock


class Command(BaseCommand):
    help = "Run agents, merges and checks for the server at KANDEV_URL."
    requires_system_checks: list[str] = []

    def handle(self, **_: Any) -> None:
        if not settings.KANDEV_URL:
            raise CommandError("KANDEV_URL is not set. Set KANDEV_URL to the `serve` process that agents use for MCP.")
        with acquire_runner_lock():
            self.stdout.write(f"Running agents as the host {settings.KANDEV_HOST}")
            self.stdout.flush()
            uvloop.run(self._run_services())

    async def _run_services(self) -> None:
        await Services().run_until_shutdown(settings.KANDEV_URL)
