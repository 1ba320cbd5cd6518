"""Resolve the user that a management command acts as."""

from django.contrib.auth.models import User
from django.core.management import CommandError


def get_first_admin() -> User | None:
    return User.objects.filter(is_superuser=True, is_active=True).order_by("id").first()


def get_named_user(name: str) -> User:
    """Return the active user for a command's --user option, or the first admin if `name` is empty."""
    if user := User.objects.filter(username=name, is_active=True).first() if name else get_first_admin():
        return user
    if name:
        raise CommandError(f'There is no active user "{name}". Pass another username to --user.')
    raise CommandError("There is no admin. Run `createsuperuser`.")
