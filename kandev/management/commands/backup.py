from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError
from django.db import DatabaseError, connection
from django.utils import timezone

from kandev.server import backups, bootstrap


class Command(BaseCommand):
    help = "Copy the database, the keys and the tasks' files to a new directory. Safe while serving. It never migrates."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "output_directory", nargs="?", type=Path, help="default: backups/<time> in the data directory"
        )

    def handle(self, *, output_directory: Path | None, **_: Any) -> None:
        output_directory = output_directory or settings.DATA_DIR / "backups" / f"{timezone.now():%Y-%m-%dT%H%M%SZ}"
        try:
            if bootstrap.is_database_empty():
                raise CommandError(
                    f"The database {connection.settings_dict['NAME']} is empty. "
                    "Set KANDEV_DATA_DIR and DATABASE_URL to the server's values."
                )
            backups.write_backup(output_directory, is_schema_current=not bootstrap.list_pending_migrations())
        except DatabaseError as error:
            raise CommandError(f"Cannot use the database: {error}") from None
        self.stdout.write(str(output_directory))
