from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from kandev.core.errors import ApplicationError
from kandev.core.forms import validate_form_data
from kandev.core.server_url import get_server_url
from kandev.core.users import get_named_user
from tasks.authentication import build_user_principal
from workflows.management.arguments import get_workspace
from workflows.models import Role
from workflows.models.membership import DEFAULT_INVITATION_DAYS
from workflows.schemas.requests import NewInvitation
from workflows.services import invitations


class Command(BaseCommand):
    help = "Print a single-use link with which a person joins a workspace."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--workspace", help="a name or an id; needed if there are several")
        parser.add_argument("--role", choices=Role.values, default=Role.MEMBER)
        parser.add_argument("--name", default="", help="a label, such as the recipient's name")
        parser.add_argument("--expires-in-days", type=int, default=DEFAULT_INVITATION_DAYS, metavar="DAYS")
        parser.add_argument("--user", default="", help="the username of the inviter (default: the first admin)")

    def handle(self, *, workspace: str | None, user: str, **options: Any) -> None:
        principal = build_user_principal(get_named_user(user))
        try:
            request = validate_form_data(NewInvitation, {name: options[name] for name in NewInvitation.model_fields})
            _, secret = invitations.create_invitation(principal, get_workspace(workspace).id, request)
        except ApplicationError as error:
            raise CommandError(error.message) from None
        self.stdout.write(invitations.build_link(get_server_url(), secret))
