"""Parse a workflow file into unsaved rows and their findings, without database access."""

import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from operator import attrgetter
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from kandev.core.errors import ValidationFailed
from kandev.core.text import truncate_text
from kandev.core.types import JsonObject
from workflows.engine.actions import InvalidEventsError, parse_events
from workflows.engine.definitions import WorkflowDefinition
from workflows.engine.quorum import Participant, find_duplicate_index
from workflows.engine.validation import get_error_message
from workflows.lint import lint_definition
from workflows.lint.findings import Finding, build_error, build_warning
from workflows.models import Workflow, WorkflowStep
from workflows.models.workflow import DUPLICATE_PARTICIPANT_MESSAGE
from workflows.serialization import codec
from workflows.serialization.document import (
    DOCUMENT_TYPE,
    VERBATIM_STEP_FIELDS,
    VERBATIM_WORKFLOW_FIELDS,
    VERSION_3_KEYS,
    Document,
    FileProfile,
    FileStep,
    FileWorkflow,
    Section,
)
from workflows.serialization.reviewers import (
    PROFILE_ACTION_TYPES,
    Placeholders,
    build_placeholder_id,
    set_action_profile,
)

MAX_REPORTED_ERRORS = 20
COMPLETING_STEP_NAMES = ("done", "complete", "completed", "approved")
# Profile keys that would let a file choose the executable, or copy a secret into an export.
DROPPED_PROFILE_KEYS = ("command", "args", "env", "env_vars", "environment", "auto_approve")
_json_object_adapter = TypeAdapter(JsonObject)


class InvalidDocumentError(ValidationFailed):
    """`messages` lists the first MAX_REPORTED_ERRORS of `errors`, and then the number of the others."""

    def __init__(self, errors: Sequence[Finding]) -> None:
        self.messages = [str(error) for error in errors[:MAX_REPORTED_ERRORS]]
        if len(errors) > MAX_REPORTED_ERRORS:
            self.messages.append(f"And {len(errors) - MAX_REPORTED_ERRORS} more.")
        super().__init__("\n".join(self.messages))


def parse_document(content: bytes | str) -> Document:
    raw = codec.decode_document(content)
    if not isinstance(raw, dict) or raw.get("type") != DOCUMENT_TYPE:
        raise ValidationFailed(
            f"This is not a workflow file: it needs `version`, `type: {DOCUMENT_TYPE}` and `workflows` at the top."
        )
    try:
        return Document.model_validate(raw)
    except ValidationError as error:
        raise InvalidDocumentError([_build_schema_finding(raw, detail) for detail in error.errors()]) from None


def _build_schema_finding(raw: Any, detail: ErrorDetails) -> Finding:
    """Convert a pydantic error, with the list indexes in its path replaced by workflow and step names."""
    path, names = detail["loc"], {}
    for kind in ("workflow", "step"):
        if len(path) > 1 and path[0] == f"{kind}s" and isinstance(index := path[1], int):
            raw, path = raw[f"{kind}s"][index], path[2:]
            name = raw.get("name") if isinstance(raw, dict) else None
            names[kind] = _escape_text(name) if name and isinstance(name, str) else f"#{index + 1}"
    text = get_error_message(detail)
    if list(path) == ["version"] and not names:
        text = "Must be 1, 2 or 3"
    field_path = _escape_text(".".join(map(str, path)))
    return Finding("error", "invalid", f"{field_path}: {text}." if field_path else f"{text}.", **names)


def _escape_text(text: str) -> str:
    return truncate_text(repr(text)[1:-1], 80)


@dataclass
class WorkflowDraft:
    """One workflow of a file, as unsaved rows."""

    source: FileWorkflow
    workflow: Workflow
    steps: list[WorkflowStep] = field(default_factory=list)
    parse_findings: list[Finding] = field(default_factory=list)
    placeholders: Placeholders = field(default_factory=Placeholders)

    @property
    def definition(self) -> WorkflowDefinition:
        steps = tuple(
            replace(step.build_definition(), agent_profile_id=_get_placeholder_profile_id(step)) for step in self.steps
        )
        values = {name: getattr(self.workflow, name) for name in ("id", "name", "prompt", "style")}
        return WorkflowDefinition(steps=steps, agent_profile_id=_get_placeholder_profile_id(self.workflow), **values)

    def get_findings(
        self, saved_prompt_names: Collection[str] = (), check_names: Collection[str] | None = None
    ) -> list[Finding]:
        # Linting a partially parsed workflow would report false positives.
        has_parse_errors = any(finding.level == "error" for finding in self.parse_findings)
        lint_findings = [] if has_parse_errors else lint_definition(self.definition, saved_prompt_names, check_names)
        findings = [*self.parse_findings, *lint_findings]
        return [replace(finding, workflow=self.source.name) for finding in sorted(findings, key=attrgetter("level"))]


def _get_placeholder_profile_id(row: Workflow | WorkflowStep) -> uuid.UUID | None:
    spec = row.extra.get("agent_profile")
    return build_placeholder_id(spec) if spec else None


def build_draft(
    document: Document, source: FileWorkflow, known_steps: Sequence[tuple[str, uuid.UUID]] = ()
) -> WorkflowDraft:
    """Each step reuses the first unused id of its name in `known_steps`, a list of (name, id)."""
    draft = WorkflowDraft(source, Workflow(**{name: getattr(source, name) for name in VERBATIM_WORKFLOW_FIELDS}))
    draft.workflow.extra = _build_extra(source, draft.parse_findings)
    if document_keys := _collect_unknown_keys(document, draft.parse_findings, location=" at the top of the file"):
        draft.workflow.extra["document_keys"] = document_keys
    steps_by_position: dict[int, FileStep] = {}
    for index, step in enumerate(source.steps):
        position = index if step.position is None else step.position
        if (first_step := steps_by_position.setdefault(position, step)) is not step:
            draft.parse_findings.append(
                build_error(
                    "invalid", f'position: "{first_step.name}" has {position} too. Use distinct positions.', step.name
                )
            )
    steps_by_position = dict(sorted(steps_by_position.items()))
    unused_ids: dict[str, list[uuid.UUID]] = {}
    for name, step_id in known_steps:
        unused_ids.setdefault(name, []).append(step_id)
    step_ids = {
        position: unused_ids[step.name].pop(0) if unused_ids.get(step.name) else uuid.uuid4()
        for position, step in steps_by_position.items()
    }
    for position, step in steps_by_position.items():
        row = WorkflowStep(id=step_ids[position], position=len(draft.steps))
        _populate_step(draft, row, step, step_ids)
        if "complete_task_on_enter" not in step.model_fields_set:
            if document.version > 1:
                message = (
                    f"complete_task_on_enter: in version {document.version} every step must set it to true or false."
                )
                draft.parse_findings.append(build_error("invalid", message, step.name))
            row.complete_task_on_enter = (
                row.position == len(steps_by_position) - 1 and step.name.lower() in COMPLETING_STEP_NAMES
            )
            if not row.complete_task_on_enter and document.version == 1 and step.name.lower() in COMPLETING_STEP_NAMES:
                message = "Despite its name it does not complete the task, because it is not the final step."
                draft.parse_findings.append(build_warning("completion-not-final", message, step.name))
        draft.steps.append(row)
    for row in [row for row in draft.steps if row.is_start_step][1:]:
        row.is_start_step = False
        draft.parse_findings.append(
            build_warning("two-starts", "An earlier step is the start step, so this one is not.", row.name)
        )
    return draft


def _populate_step(draft: WorkflowDraft, row: WorkflowStep, step: FileStep, step_ids: Mapping[int, uuid.UUID]) -> None:
    parse_findings = draft.parse_findings

    def resolve_position(field_path: str, position: object) -> uuid.UUID:
        if isinstance(position, str) and position.isdecimal() and len(position) < 10:
            position = int(position)
        if isinstance(position, int | float) and not isinstance(position, bool) and position in step_ids:
            return step_ids[int(position)]
        detail = "give the position of a step" if position is None else f"no step has position {position!r:.40}"
        parse_findings.append(build_error("dangling-step", f"{field_path}: {detail}.", step.name))
        return row.id

    for name in VERBATIM_STEP_FIELDS:
        setattr(row, name, getattr(step, name))
    row.participants = _convert_participants(draft, step)
    row.extra = _build_extra(step, parse_findings, step.name)
    if step.pull_from_step_position is not None:
        row.pull_from_step_id = resolve_position("pull_from_step_position", step.pull_from_step_position)
    if target := step.session_target:
        row.session_target = {"kind": target.kind}
        if target.kind == "step":
            row.session_target["step_id"] = str(resolve_position("session_target.step_position", target.step_position))
    events = deepcopy(step.events)
    for field_path, action in _iterate_actions(events):
        if action.get("type") == "move_to_step" and isinstance(config := action.get("config") or {}, dict):
            step_id = resolve_position(f"{field_path}.config.step_position", config.pop("step_position", None))
            action["config"] = {**config, "step_id": str(step_id)}
        elif action.get("type") in PROFILE_ACTION_TYPES:
            _convert_action_profile(draft, action, f"{field_path}.config.agent_profile", step.name)
    try:
        parsed_actions = [action for actions in parse_events(events).values() for action in actions]
    except InvalidEventsError as events_error:
        parse_findings.append(build_error("invalid-events", events_error.message, step.name))
        return
    row.events = events
    for (field_path, action), parsed_action in zip(_iterate_actions(events), parsed_actions, strict=True):
        keys = [*(key for key in action if key not in ("type", "config")), *(parsed_action.model_extra or ())]
        if keys:
            parse_findings.append(_build_unknown_keys_warning(keys, (), step.name, f" in {field_path}"))


def _convert_participants(draft: WorkflowDraft, step: FileStep) -> list[dict[str, Any]]:
    rows = draft.placeholders.add_participants(step.participants)
    if (index := find_duplicate_index(map(Participant.model_validate, rows))) is not None:
        message = f"participants: {DUPLICATE_PARTICIPANT_MESSAGE.format(number=index + 1)}"
        draft.parse_findings.append(build_error("invalid", message, step.name))
    for index, participant in enumerate(step.participants):
        if profile := participant.agent_profile:
            _report_dropped_keys(draft, profile, f"participants[{index}].agent_profile", step.name)
    return rows


def _convert_action_profile(draft: WorkflowDraft, action: dict[str, Any], field_path: str, step: str) -> None:
    config = action.get("config")
    if not isinstance(config, dict) or (raw_profile := config.get("agent_profile")) is None:
        return
    action["config"] = {key: value for key, value in config.items() if key != "agent_profile"}
    try:
        profile = FileProfile.model_validate(raw_profile)
    except ValidationError as error:
        detail = error.errors()[0]
        value_path = _escape_text(".".join(map(str, (field_path, *detail["loc"]))))
        draft.parse_findings.append(build_error("invalid-events", f"{value_path}: {get_error_message(detail)}.", step))
        return
    if config.get("target") or config.get("agent_profile_id"):
        message = f"{field_path} replaces `target` and `agent_profile_id`. Keep one."
        draft.parse_findings.append(build_error("invalid-events", message, step))
    _report_dropped_keys(draft, profile, field_path, step)
    set_action_profile(action, draft.placeholders.add_profile(profile))


def _report_dropped_keys(draft: WorkflowDraft, profile: FileProfile, field_path: str, step: str) -> None:
    if profile.unknown_keys:
        message = f"{field_path}: these keys are dropped: {_escape_text(', '.join(profile.unknown_keys))}."
        draft.parse_findings.append(build_warning("not-portable", message, step))


def _iterate_actions(events: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for trigger, actions in events.items():
        for index, action in enumerate(actions if isinstance(actions, list) else ()):
            if isinstance(action, dict):
                yield f"events.{trigger}[{index}]", action


def _build_extra(section: FileWorkflow | FileStep, parse_findings: list[Finding], step: str = "") -> dict[str, Any]:
    """Return the row's `extra`: data that only export reads. It holds the profile spec until import matches it."""
    extra = {"keys": _collect_unknown_keys(section, parse_findings, step)}
    if profile := section.agent_profile:
        extra["agent_profile"] = profile.spec
        extra["profile_keys"] = _collect_unknown_keys(
            profile, parse_findings, step, " in agent_profile", DROPPED_PROFILE_KEYS
        )
        if dropped_keys := [key for key in DROPPED_PROFILE_KEYS if key in profile.unknown_keys]:
            message = (
                f"agent_profile: {', '.join(dropped_keys)} is dropped. Staff set that on the profile, in the admin."
            )
            parse_findings.append(build_warning("not-portable", message, step))
    return {name: value for name, value in extra.items() if value}


def _collect_unknown_keys(
    section: Section,
    parse_findings: list[Finding],
    step: str = "",
    location: str = "",
    excluded_keys: Collection[str] = (),
) -> dict[str, Any]:
    try:
        preserved_keys = _json_object_adapter.validate_python(
            {key: value for key, value in section.unknown_keys.items() if key not in excluded_keys}
        )
    except ValidationError as error:
        detail = get_error_message(error.errors()[0])
        parse_findings.append(build_error("invalid", f"Unknown keys{location}: {detail}.", step))
        return {}
    if keys := [key for key, value in preserved_keys.items() if value not in VERSION_3_KEYS.get(key, ())]:
        parse_findings.append(_build_unknown_keys_warning(keys, type(section).model_fields, step, location))
    return preserved_keys


def _build_unknown_keys_warning(keys: Sequence[str], known_keys: Collection[str], step: str, location: str) -> Finding:
    def format_key(key: str) -> str:
        suggestions = get_close_matches(key[:80], known_keys, 1, 0.8)
        return f"`{_escape_text(key)}`" + (f" (did you mean `{suggestions[0]}`?)" if suggestions else "")

    names = ", ".join(map(format_key, keys[:10])) + (" and more" if len(keys) > 10 else "")
    return build_warning(
        "unknown-key", f"Unknown keys{location} have no effect, but are kept for export: {names}.", step
    )


def check_document(content: bytes | str, saved_prompt_names: Collection[str] = ()) -> list[Finding]:
    """Return every finding of a file. Raise ValidationFailed if it does not match the document schema."""
    document = parse_document(content)
    return [
        finding
        for source in document.workflows
        for finding in build_draft(document, source).get_findings(saved_prompt_names)
    ]
