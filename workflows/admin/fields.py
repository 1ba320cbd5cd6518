"""Form fields that edit text, maps and command lines in a textarea."""

import re
import shlex
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from unfold.widgets import UnfoldAdminTextareaWidget

from kandev.core.text import truncate_text
from kandev.core.types import MAX_ITEMS, MAX_TEXT

# Before the first `=` is an argument, as in `pytest --maxfail=1`, or a variable, as in `CI=1 pytest`.
_BARE_COMMAND = re.compile(r"(?:[^=\s]+\s+)+[^=\s]+=|[A-Z_][A-Z\d_]*=\S+ ")


class MultilineTextField(forms.CharField):
    """Unstripped text with LF line endings. A browser submits every line break as CRLF."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "strip": False, "max_length": MAX_TEXT})

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n").replace("\r", "\n")

    def has_changed(self, initial: Any, data: Any) -> bool:
        return self.to_python(initial) != self.to_python(data)


class LineListField(forms.Field):
    """A list of strings, edited as one per line. Blank lines are dropped."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"required": False, "widget": UnfoldAdminTextareaWidget({"rows": 2}), **options})

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> list[str]:
        lines = [line.strip() for line in _clean_text(value).split("\n") if line.strip()]
        if len(lines) > MAX_ITEMS:
            raise ValidationError(f"Enter {MAX_ITEMS} lines at most, not {len(lines)}.")
        return lines


class KeyValueField(forms.Field):
    """A map of strings, edited as `name=value` lines. An indented line continues the previous value."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"required": False, "widget": UnfoldAdminTextareaWidget({"rows": 3}), **options})

    def prepare_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return "\n".join(self.format_entry(name, text).replace("\n", "\n  ") for name, text in value.items())
        return value

    def format_entry(self, name: str, text: str) -> str:
        return f"{name}={text}"

    def to_python(self, value: Any) -> dict[str, str]:
        pairs: dict[str, str] = {}
        name = ""
        for line_number, line in enumerate(_clean_text(value).split("\n"), 1):
            if name and line.startswith("  "):
                pairs[name] += "\n" + line[2:]
            elif line.strip():
                name, separator, text = (part.strip() for part in line.partition("="))
                if not name or not separator or name in pairs:
                    raise ValidationError(f"Line {line_number}: enter name=value, with a unique name.")
                pairs[name] = text
        if len(pairs) > MAX_ITEMS:
            raise ValidationError(f"Enter {MAX_ITEMS} names at most, not {len(pairs)}.")
        return pairs


class ChecksField(KeyValueField):
    """Rejects a bare command that contains `=`, which would be stored as a name and a fragment of a command."""

    def format_entry(self, name: str, text: str) -> str:
        entry = super().format_entry(name, text)
        return f"{name} = {text}" if _BARE_COMMAND.match(entry) else entry

    def to_python(self, value: Any) -> dict[str, str]:
        checks = super().to_python(value)
        for line_number, line in enumerate(_clean_text(value).split("\n"), 1):
            if (line_number == 1 or not line.startswith("  ")) and _BARE_COMMAND.match(line.strip()):
                name, _, command = (truncate_text(part, 60) for part in line.strip().partition("="))
                raise ValidationError(
                    f'Line {line_number} would define the check "{name}", which runs `{command}`. Put a name first, '
                    f"as in tests={name}={command}. If that is the intended name, put spaces around the =."
                )
        return checks


class SecretKeyValueField(KeyValueField):
    """Write-only: neither the stored nor the submitted value is rendered."""

    def prepare_value(self, value: Any) -> str:
        return ""


class CommandLineField(forms.Field):
    """An argument list, edited with shell quoting."""

    widget = UnfoldAdminTextareaWidget({"rows": 2})  # A text input would drop the line breaks in an argument.

    def prepare_value(self, value: Any) -> Any:
        return shlex.join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> list[str]:
        try:
            return shlex.split(_clean_text(value))
        except ValueError as error:
            raise ValidationError(f"{error}.") from None


def _clean_text(value: str | None) -> str:
    """Normalize CRLF and limit the length before parsing. Django runs validators only after `to_python`."""
    if len(text := (value or "").replace("\r\n", "\n")) > MAX_TEXT:
        raise ValidationError(f"Enter {MAX_TEXT:,} characters at most, not {len(text):,}.")
    return text
