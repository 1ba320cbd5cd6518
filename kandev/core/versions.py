"""The version of what a page showed: a digest of each named value, so that a refusal can say which ones changed."""

from collections.abc import Mapping, Sequence
from urllib.parse import parse_qsl, urlencode

from django.http import HttpRequest

from kandev.core.errors import Conflict
from kandev.core.tokens import hash_text

VERSION_HEADER = "Kandev-Version"
VERSION_FIELD = "_version"
DIGEST_LENGTH = 10
MAX_QUOTED_LENGTH = 200  # Of a changed value in a refusal.


class StaleVersion(Conflict):
    """`changes` are clauses such as "it was archived". With `current_version`, a repeat of the request is accepted."""

    def __init__(self, summary: str, changes: Sequence[str], next_step: str, current_version: str = "") -> None:
        super().__init__(f"{summary}: {'; '.join(changes)}. {next_step}")
        self.current_version = current_version


def encode_version(values: Mapping[str, object]) -> str:
    return urlencode({name: _hash_value(value) for name, value in values.items()})


def get_submitted_version(request: HttpRequest) -> str:
    return request.headers.get(VERSION_HEADER) or request.POST.get(VERSION_FIELD, "")


def list_version_names(version: str) -> list[str]:
    return list(dict(parse_qsl(version)))


def list_changed_names(version: str, current_values: Mapping[str, object]) -> list[str]:
    """Compares only the names that both arguments have."""
    digests = dict(parse_qsl(version))
    return [name for name, value in current_values.items() if digests.get(name) not in (None, _hash_value(value))]


def _hash_value(value: object) -> str:
    return hash_text(ascii(str(value)))[:DIGEST_LENGTH]
