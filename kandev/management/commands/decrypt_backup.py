from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from kandev.server import backup_encryption


class Command(BaseCommand):
    help = "Decrypt the database in the backup that the upgrade from 0.1.0 wrote, so that it can be restored."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("directory", type=Path, help="the backup's directory")

    def handle(self, *, directory: Path, **_: Any) -> None:
        if not (paths := backup_encryption.list_encrypted_files(directory)):
            raise CommandError(f"{directory} has no encrypted database.")
        for path in paths:
            backup_encryption.decrypt_file(path)
            self.stdout.write(str(path.with_suffix("")))
