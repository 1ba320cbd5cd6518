"""A log formatter for messages that include text from agents and users."""

import logging
import re

from kandev.core.masking import MaskingFormatter, mask_secrets

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


class EscapingFormatter(MaskingFormatter):
    """Only the first line of a record is unindented, so neither an argument nor an exception can forge a record."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return _escape_control_characters(mask_secrets(super().formatMessage(record)))  # Escaping alters a secret.

    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(map(_escape_control_characters, super().format(record).split("\n")))


def _escape_control_characters(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
