"""Parses a pasted list of tasks."""

import re
from dataclasses import dataclass, field
from textwrap import dedent

from kandev.core.errors import ValidationFailed

MAX_LISTED_TASKS = 200
_LIST_MARKER = re.compile(r"^(?:(?:[-*+•]|\d{1,3}[.)])(?:\s+|$))?(?:\[[ xX]\](?:\s+|$))?")


@dataclass(frozen=True)
class ListedTask:
    line_number: int
    title: str
    description_lines: list[str] = field(default_factory=list)

    @property
    def description(self) -> str:
        return dedent("\n".join(self.description_lines)).strip()


def parse_task_list(text: str) -> list[ListedTask]:
    """Each line is a title, without its bullet, number or checkbox. Lines that are indented further describe it."""
    tasks: list[ListedTask] = []
    title_indent = 0
    for line_number, line in enumerate(text.replace("\r\n", "\n").split("\n"), start=1):
        indent = len(line) - len(line.lstrip())
        if tasks and (indent > title_indent or not line.strip()):
            tasks[-1].description_lines.append(line)
        elif title := _LIST_MARKER.sub("", line.strip()):
            if len(tasks) == MAX_LISTED_TASKS:
                raise ValidationFailed(f"Paste {MAX_LISTED_TASKS} tasks at most. Line {line_number} is one too many.")
            tasks.append(ListedTask(line_number, title))
            title_indent = indent
    if not tasks:
        raise ValidationFailed("Enter at least one task.")
    return tasks
