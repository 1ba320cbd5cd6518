from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from kandev.core.users import get_named_user
from workflows.models import ApiToken


class Command(BaseCommand):
    help = "Print a new API token."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--user", default="", help="the username that owns the token (default: the first admin)")
        parser.add_argument("--name", default="", help="a label for the token")

    def handle(self, *, user: str, name: str, **_: Any) -> None:
        self.stdout.write(ApiToken.issue_token(get_named_user(user), name)[1])
