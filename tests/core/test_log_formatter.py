import logging.config
import sys

import pytest
from django.conf import settings


def format_record(message, *arguments, exception_info=None):
    record = logging.LogRecord("tasks", logging.INFO, "", 0, message, arguments, exception_info)
    return (
        logging.config.DictConfigurator({})
        .configure_formatter(dict(settings.LOGGING["formatters"]["plain"]))
        .format(record)
    )


@pytest.mark.parametrize("separator", ["\n", "\r", "\x0b", "\x85", "\u2028", "\x1b[1G"])
def test_argument_cannot_start_a_line(separator):
    text = format_record("Agent ready: %s", f"é{separator}ERROR forged")
    assert text.isprintable() and "Agent ready: é\\" in text and text.endswith("ERROR forged")


def test_exception_text_cannot_start_an_unindented_line():
    try:
        raise ValueError("a\nERROR forged\rERROR forged")
    except ValueError:
        first_line, *traceback_lines = format_record("Failed.", exception_info=sys.exc_info()).splitlines()
    assert first_line.endswith("Failed.") and traceback_lines[-1] == r"  ERROR forged\rERROR forged"
    assert all(line.startswith("  ") for line in traceback_lines)
