from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.core.management import BaseCommand, CommandError, call_command
from django.utils import timezone

from tasks.lifecycle.maintenance.retention import prune_history


class Command(BaseCommand):
    help = "Delete the conversations and timelines of tasks that ended over --days ago. The tasks are kept."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--days", type=int, default=90, help="minimum age in days (default: 90)")

    def handle(self, *, days: int, **_: Any) -> None:
        if not 0 <= days <= 36_500:
            raise CommandError(f"--days={days} is out of range. Pass a number from 0 to 36500.")
        message_count, event_count = prune_history(timezone.now() - timedelta(days=days))
        call_command("clearsessions")
        self.stdout.write(f"Deleted {message_count} messages and {event_count} timeline events.")
