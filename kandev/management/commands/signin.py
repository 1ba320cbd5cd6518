from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from kandev.auth import views
from kandev.core.server_url import get_server_url
from kandev.core.users import get_named_user


class Command(BaseCommand):
    help = "Print a one-time sign-in link."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--user", default="", help="the username to sign in (default: the first admin)")
        parser.add_argument("--port", type=int, help="the server's port (default: that of the latest `serve`)")

    def handle(self, *, user: str, port: int | None, **_: Any) -> None:
        self.stdout.write(views.build_sign_in_link(get_server_url(port), get_named_user(user)))
