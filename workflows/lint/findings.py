"""A lint finding."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["error", "warning"]
    code: str
    message: str
    step: str = ""
    workflow: str = ""

    def __str__(self) -> str:
        names = (("workflow", self.workflow), ("step", self.step))
        location = ", ".join(f'{kind} "{name}"' for kind, name in names if name)
        return f"{location[0].upper()}{location[1:]}: {self.message}" if location else self.message


def build_error(code: str, message: str, step: str = "") -> Finding:
    return Finding("error", code, message, step)


def build_warning(code: str, message: str, step: str = "") -> Finding:
    return Finding("warning", code, message, step)
