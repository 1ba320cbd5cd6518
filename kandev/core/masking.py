"""Masking stored secrets in text. `kandev.core.db.encrypted_field` registers each value that this process handles."""

import json
import logging
import re
import threading
from collections.abc import Iterator
from typing import Any

MIN_CREDENTIAL_LENGTH = 6  # Longer than `false`.
MIN_VALUE_LENGTH = 8
MIN_LINE_LENGTH = 16
MIN_FRAGMENT_LENGTH = 3
_CREDENTIAL_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASS(WORD|WD|PHRASE)?|CREDENTIALS?|AUTH|COOKIE)(?![A-Z])", re.I)
_SETTING_NAME = re.compile(r"(^|_)(MODEL|REGION|BRANCH|NAME|EMAIL|VERSION|HOST|LANG|LC_ALL|TZ|TERM|NO_PROXY)$", re.I)
_PATH_VALUE = re.compile(r"(~|\.|/[a-z]{2,12}|/[A-Z][a-z]{2,12})([/:].*)?")
# A word, a number, or a URL without credentials, a query or a long path segment.
_SETTING_VALUE = re.compile(r"[a-z]{,15}|[A-Z]{,15}|[\d.]{,10}|\w+://[\w.:-]+(/[a-z\d]{,10})*")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")

_lock = threading.Lock()
# By text to mask, longest first, so that a value that contains another is masked whole. Replaced, never mutated.
_replacements: dict[str, str] = {}


def is_sensitive(name: str, value: str) -> bool:
    """False for a setting such as `1`, `production` or a path, whose masking would make output unreadable."""
    if _PATH_VALUE.fullmatch(value):
        return False
    if _CREDENTIAL_NAME.search(name):
        return len(value) >= MIN_CREDENTIAL_LENGTH
    return len(value) >= MIN_VALUE_LENGTH and not _SETTING_NAME.search(name) and not _SETTING_VALUE.fullmatch(value)


def register_secret(name: str, value: str) -> None:
    """Mask `value` until this process exits: a running agent may still print a value that has been replaced."""
    global _replacements
    if (value := value.strip()) in _replacements or not is_sensitive(name, value):
        return
    with _lock:
        replacements = dict.fromkeys(_list_printed_forms(value), f"[masked:{name}]") | _replacements
        _replacements = dict(sorted(replacements.items(), key=lambda item: -len(item[0])))


def _list_printed_forms(value: str) -> Iterator[str]:
    yield from (value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], repr(value)[1:-1])
    yield from (line for line in map(str.strip, value.splitlines()) if len(line) >= MIN_LINE_LENGTH)
    yield from (password for password in _URL_PASSWORD.findall(value) if is_sensitive("URL", password))


def mask_secrets(text: str) -> str:
    for secret, replacement in _replacements.items():
        text = text.replace(secret, replacement)
    return text


def mask_json(value: Any) -> Any:
    """Mask the strings of a decoded JSON value."""
    if not _replacements:
        return value
    match value:
        case str():
            return mask_secrets(value)
        case list():
            return list(map(mask_json, value))
        case dict():
            return {key: mask_json(item) for key, item in value.items()}
    return value


def strip_trailing_fragment(text: str) -> str:
    """Remove the start of a secret from the end of `text`, which a later chunk may continue."""
    fragment_length = max((_measure_overlap(text, secret) for secret in _replacements), default=0)
    return text[: len(text) - fragment_length]


def strip_leading_fragment(text: str) -> str:
    """Remove the end of a secret from the start of `text`, which is the tail of a longer output."""
    return text[max((_measure_overlap(secret, text) for secret in _replacements), default=0) :]


def _measure_overlap(left: str, right: str) -> int:
    """The length of the longest suffix of `left` that is a prefix of `right`; 0 below `MIN_FRAGMENT_LENGTH`."""
    index = max(len(left) - len(right), 0)
    while len(right) >= MIN_FRAGMENT_LENGTH and (index := left.find(right[:MIN_FRAGMENT_LENGTH], index)) >= 0:
        if right.startswith(left[index:]):
            return len(left) - index
        index += 1
    return 0


class MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return mask_secrets(super().format(record))
