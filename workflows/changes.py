"""The differences between two states of a row of configuration, as sentences. History and the import preview use it."""

import json
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any
from uuid import UUID

from django.db import models

from kandev.core.db.encrypted_field import EncryptedField, UnreadableSecretError
from kandev.core.text import truncate_text
from workflows.models import Workflow, WorkflowStep
from workflows.participants import get_member_names, get_reviewer_profiles
from workflows.profile_matching import format_spec

MAX_VALUE_LENGTH = 200
CONTEXT_LENGTH = 40  # How much of the common start of two long values is shown.
# A command may contain a credential, and history is permanent.
_HIDDEN_FIELDS = ("command", "setup_script", "dev_script", "checks")
_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_UNSET = "none"


@dataclass(frozen=True)
class _Value:
    identity: object = field(repr=False)  # What is compared: an id rather than its row's name, or a secret.
    text: str | None  # None if the value must not be shown.


type _Values = dict[str, _Value]


@dataclass(frozen=True)
class Snapshot:
    values: _Values
    steps: dict[UUID, _Values]  # In order. Only a workflow has steps.


def read_snapshot(row: models.Model) -> Snapshot | None:
    """The stored state of `row`, whatever its attributes hold now. None if it is not stored."""
    if not (stored_row := type(row)._default_manager.filter(pk=row.pk).first()):
        return None
    steps = list(stored_row.steps.select_related("agent_profile")) if isinstance(stored_row, Workflow) else []
    names = _read_names(stored_row.workspace_id, steps) if isinstance(stored_row, Workflow) else {}
    return Snapshot(_read_values(stored_row, names), {step.id: _read_values(step, names) for step in steps})


def _read_names(workspace_id: UUID, steps: Sequence[WorkflowStep]) -> dict[str, str]:
    """The names of the steps, profiles and users that `steps` can refer to, by id."""
    profiles = get_reviewer_profiles(step.build_definition() for step in steps)
    usernames = get_member_names(workspace_id) if any(step.participants for step in steps) else {}
    return {
        **{str(step.id): step.name for step in steps},
        **{str(profile_id): profile.name for profile_id, profile in profiles.items()},
        **{str(user_id): username for user_id, username in usernames.items()},
    }


def _read_values(row: models.Model, names: Mapping[str, str]) -> _Values:
    values: _Values = {}
    for column in row._meta.fields:
        name, value = column.name, column.value_from_object(row)
        if isinstance(column, EncryptedField):
            values |= {key: _Value(_decrypt(column, item), None) for key, item in _flatten_value(name, value)}
        elif not column.editable or name in ("workflow", "workspace", "position"):
            continue
        elif name == "pull_from_step":
            values[name] = _build_value(value and str(value), names)
        elif name == "participants":
            values[name] = _Value(value, ", ".join(_format_participant(item, names) for item in value) or _UNSET)
        elif column.is_relation:
            values[name] = _read_reference(row, name, value)
        else:
            for key, item in _flatten_value(name, _normalize_events(value) if name == "events" else value):
                values[key] = _Value(item, None) if name in _HIDDEN_FIELDS else _build_value(item, names)
    if isinstance(row, Workflow | WorkflowStep):
        unknown_keys = {key: item for key, item in row.extra.items() if key.endswith("keys")}
        values["the unknown keys kept for export"] = _Value(unknown_keys, None)
    return values


def _format_participant(participant: Mapping[str, Any], names: Mapping[str, str]) -> str:
    key = str(participant.get("agent_profile_id") or participant["user_id"])
    suffix = "" if participant.get("decision_required", True) else ", no decision required"
    return f'"{names.get(key, key)}" ({participant["role"]}{suffix})'


def _decrypt(column: EncryptedField, secret: object) -> object:
    """Every save encrypts a secret anew, so only plaintexts can be compared."""
    try:
        return column.decrypt_value(secret)
    except UnreadableSecretError:
        return secret


def _flatten_value(name: str, value: object) -> list[tuple[str, object]]:
    if isinstance(value, dict) and name != "session_target":
        return [(f"{name}.{key}", item) for key, item in value.items()]
    return [(name, value)]


def _normalize_events(events: Mapping[str, Any]) -> dict[str, list[object]]:
    """Drop what export drops, so that importing an export changes nothing. An action without config is its type."""

    def normalize_action(action: Mapping[str, Any]) -> object:
        keys = {key: value for key, value in action.items() if key != "type" and (value or key != "config")}
        return {action["type"]: keys.pop("config", {}), **keys} if keys else action["type"]

    return {trigger: list(map(normalize_action, actions)) for trigger, actions in events.items() if actions}


def _build_value(value: object, names: Mapping[str, str]) -> _Value:
    text = _UNSET if value is None else json.dumps(value, ensure_ascii=False, sort_keys=True)
    return _Value(value, _UUID_PATTERN.sub(lambda match: names.get(match[0], match[0]), text))


def _read_reference(row: models.Model, name: str, row_id: UUID | None) -> _Value:
    if row_id:
        return _Value(row_id, f'"{getattr(row, name)}"')
    if pending := getattr(row, "extra", {}).get(name):  # See `workflows.pending_references`.
        return _Value(pending, f'{_UNSET} (awaiting "{format_spec(pending) if name == "agent_profile" else pending}")')
    return _Value(None, _UNSET)


def list_changes(old: Snapshot | None, new: Snapshot) -> list[str]:
    if not old:
        return [f"Created, with the steps {_format_steps(new)}." if new.steps else "Created."]
    changes = list(_compare_values(old.values, new.values))
    changes += [f"Deleted the step {values['name'].text}." for key, values in old.steps.items() if key not in new.steps]
    for number, (step_id, values) in enumerate(new.steps.items(), 1):
        name = values["name"].text
        if step_id not in old.steps:
            changes.append(f"Added the step {name}, as number {number} of {len(new.steps)}.")
        old_values = old.steps.get(step_id) or {**_read_values(WorkflowStep(), {}), "name": values["name"]}
        changes += [f"Step {name}: {change}" for change in _compare_values(old_values, values)]
    if [key for key in old.steps if key in new.steps] != [key for key in new.steps if key in old.steps]:
        changes.append(f"Reordered the steps: {_format_steps(new)}.")
    return changes


def _format_steps(snapshot: Snapshot) -> str:
    return ", ".join(str(values["name"].text) for values in snapshot.steps.values())


def _compare_values(old: _Values, new: _Values) -> Iterator[str]:
    for name in old | new:
        old_value, new_value = (values.get(name, _Value(None, _UNSET)) for values in (old, new))
        if old_value.identity == new_value.identity:
            continue
        if old_value.text is None or new_value.text is None:
            yield f"{name}: {'added' if name not in old else 'removed' if name not in new else 'changed'}."
        else:
            yield f"{name}: {_format_difference(old_value.text, new_value.text)}."


def _format_difference(old_text: str, new_text: str) -> str:
    """Of long values, show the part in which they begin to differ."""
    texts = (old_text, new_text)
    common_length = sum(takewhile(bool, map(operator.eq, old_text, new_text, strict=False)))
    start = common_length - CONTEXT_LENGTH if max(map(len, texts)) > MAX_VALUE_LENGTH else 0
    return " → ".join(truncate_text(f"…{text[start:]}" if start > 0 else text, MAX_VALUE_LENGTH) for text in texts)
