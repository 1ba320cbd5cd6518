"""Compose an agent's prompts. The wording is in templates/prompts."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NotRequired, TypedDict

from django.conf import settings
from django.template import Context, Engine

from kandev.core.errors import ValidationFailed
from kandev.core.text import truncate_text
from kandev.core.types import MAX_TEXT
from workflows.engine.actions import AutoStartAgent, RunRequest
from workflows.engine.definitions import StepDefinition, WorkflowDefinition
from workflows.engine.policies import PromptCause, PromptRequest, should_wait_on_step

SAVED_PROMPT = re.compile(r"(?<![\w@./-])@(?P<saved>\w(?:[\w-]*\w)?)")
_PLACEHOLDER = re.compile(
    r"\{\{task_prompt\}\}|\{(?:task_id|task_title|step_entry_number|data\.(?P<key>[^{}\s]+))\}|" + SAVED_PROMPT.pattern
)
MAX_SAVED_DEPTH = 5
MAX_EXPANSION = 5 * MAX_TEXT  # Saved prompts that include each other many times would otherwise grow without bound.
MAX_RESULTS_LENGTH = 60_000
MAX_SUMMARY_LENGTH = 8_000
MIN_SUMMARY_LENGTH = 200


class PromptTooLongError(ValidationFailed):
    """The placeholders of a workflow's or a step's prompt expand to more than `MAX_EXPANSION` characters."""


class OmittedChildren(TypedDict):
    """The children of a very large parent that have no summary. A new one has not been reported before."""

    count: int
    new_count: int
    new_failure_count: int


class ChildSummary(TypedDict):
    task_id: str
    title: str
    status: str
    summary: str
    pr_links: list[str]
    branch: NotRequired[str]
    merged: NotRequired[bool]
    conflicts: NotRequired[list[str]]
    reported_before: NotRequired[bool]
    omitted_children: NotRequired[OmittedChildren]  # Only in the last summary of a list.


@dataclass(frozen=True, kw_only=True)
class PromptContext:
    """The inputs of one prompt."""

    definition: WorkflowDefinition
    step: StepDefinition
    task_id: str
    title: str
    description: str = ""
    entry_number: int = 1
    data: Mapping[str, Any] = field(default_factory=dict)
    saved_prompt: Callable[[str], str | None] = lambda name: None
    first_turn: bool = False  # The session is new, so the prompt introduces the task and the tools.
    instructions: bool = True  # Include the workflow's and the step's prompts.
    files: str = ""  # Where the agent works, for a first turn.
    ask_for_signal: bool = False
    check_names: Sequence[str] | None = None  # The step's checks in the task's repositories, if those are known.
    autopilot: bool = False
    notes: Sequence[str] = ()
    children: Sequence[ChildSummary] = ()
    handoff: str = ""
    text: str = ""  # A message, an answer, or the reason for a queued run.
    comments: str = ""  # The review comments that the agent has not received.


def compose_prompt(context: PromptContext) -> str:
    definition, step, parts = context.definition, context.step, []
    if context.first_turn:
        parts.append(render_prompt_template("context", context=context, is_office=definition.style == "office"))
        parts.append(context.files)
    if context.instructions:
        parts += [
            render_prompt_template("step", step=step),
            expand_placeholders(definition.prompt, context),
            expand_placeholders(step.prompt, context) if step.prompt.strip() else context.description or context.title,
        ]
    if context.children:
        parts.append(_render_child_results(context.children))
    if context.handoff:
        parts.append(render_prompt_template("handoff", handoff=quote_text(context.handoff)))
    parts += [*context.notes, context.text, context.comments]
    if context.ask_for_signal:
        check_names = step.required_checks if context.check_names is None else context.check_names
        waits_here = should_wait_on_step(definition, step)
        parts.append(render_prompt_template("signal", waits_for_children=waits_here, check_names=check_names))
    return "\n\n".join(part.strip() for part in parts if part.strip())


def expand_placeholders(template: str, context: PromptContext) -> str:
    """Expand a workflow author's prompt. Only saved prompts are expanded recursively: all other values are data."""
    task_values = {
        "{{task_prompt}}": context.description or context.title,
        "{task_id}": context.task_id,
        "{task_title}": context.title,
        "{step_entry_number}": str(context.entry_number),
    }
    remaining_characters = MAX_EXPANSION

    def expand_match(match: re.Match[str], enclosing_names: tuple[str, ...]) -> str:
        nonlocal remaining_characters
        name, key = match["saved"], match["key"]
        if name in enclosing_names or (name and len(enclosing_names) >= MAX_SAVED_DEPTH):
            return match[0]
        if name:
            value = context.saved_prompt(name)
        elif key in context.data:
            value = context.data[key] if isinstance(context.data[key], str) else json.dumps(context.data[key])
        else:
            value = task_values.get(match[0])
        if value is None:
            return match[0]
        if (remaining_characters := remaining_characters - len(value)) < 0:
            raise PromptTooLongError(
                f'The placeholders and saved prompts in the prompt of the step "{context.step.name}" expand to more '
                f"than {MAX_EXPANSION:,} characters. Shorten or remove some, then start the task again."
            )
        return _PLACEHOLDER.sub(lambda inner: expand_match(inner, (*enclosing_names, name)), value) if name else value

    return _PLACEHOLDER.sub(lambda match: expand_match(match, ()), template)


def build_prompt_request(action: AutoStartAgent | RunRequest) -> PromptRequest:
    if isinstance(action, AutoStartAgent):
        return PromptRequest(PromptCause.ENTRY)
    payload = quote_text(json.dumps(action.payload, ensure_ascii=False)) if action.payload else ""
    return PromptRequest(
        PromptCause.QUEUED, render_prompt_template("queued_run", reason=action.reason, payload=payload)
    )


def render_failed_checks(outputs: Mapping[str, str]) -> str:
    """`outputs` maps the name of each failed check to its output."""
    quoted_outputs = [(name, quote_text(output)) for name, output in outputs.items()]
    return render_prompt_template("checks_failed", outputs=quoted_outputs)


def quote_text(text: str) -> str:
    """Prefix every line of an agent's or a command's text, so that it cannot be taken for our instructions."""
    return "\n".join(f"> {line}" for line in text.splitlines())


def render_prompt_template(name: str, /, **values: object) -> str:
    return render_text_template(f"prompts/{name}.txt", **values)


def render_text_template(path: str, /, **values: object) -> str:
    return _get_engine().get_template(path).render(Context(values, autoescape=False)).strip()


@cache
def _get_engine() -> Engine:
    return Engine(dirs=settings.TEMPLATES[0]["DIRS"], autoescape=False)  # type: ignore[arg-type]


def _render_child_results(children: Sequence[ChildSummary]) -> str:
    """List failures first, within `MAX_RESULTS_LENGTH`. Children that were reported before are only named."""
    counts = children[-1].get("omitted_children") or OmittedChildren(count=0, new_count=0, new_failure_count=0)
    children = sorted(children, key=lambda child: (child["status"] == "COMPLETED", not child.get("conflicts")))
    unreported = [child for child in children if not child.get("reported_before")]
    reported = [f"{child['status']} {child['task_id']}" for child in children if child.get("reported_before")]
    summary_length = max(MIN_SUMMARY_LENGTH, min(MAX_SUMMARY_LENGTH, MAX_RESULTS_LENGTH // (2 * len(unreported) or 1)))
    entries, remaining_characters = [], MAX_RESULTS_LENGTH
    for child in unreported:
        summary = quote_text(truncate_text(child["summary"], summary_length))
        entry = render_prompt_template("child", child=child, title=" ".join(child["title"].split()), summary=summary)
        if (remaining_characters := remaining_characters - len(entry)) < 0:
            break
        entries.append(entry)
    omitted = unreported[len(entries) :]
    return render_prompt_template(
        "children",
        total=len(children) + counts["count"],
        entries=entries,
        omitted_count=len(omitted) + counts["new_count"],
        omitted_failure_count=sum(child["status"] != "COMPLETED" for child in omitted) + counts["new_failure_count"],
        reported=truncate_text(", ".join(reported), MAX_SUMMARY_LENGTH // 4),
    )
