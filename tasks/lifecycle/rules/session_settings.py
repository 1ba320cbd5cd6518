"""Applying `configure_session` to the session that runs a task's next turn.

A session stores the ids of the steps that configured it, not their values, so a corrected rule applies at once.
"""

from copy import copy
from uuid import UUID

from tasks.lifecycle.store.loaders import get_definition
from tasks.lifecycle.store.sessions import update_session_metadata
from tasks.models import Task, TaskSession
from workflows.engine.session_rules import SessionRule
from workflows.models import AgentProfile
from workflows.profile_matching import matches_agent_name


def configure_session(task: Task, session: TaskSession, profile: AgentProfile) -> tuple[AgentProfile, dict[str, str]]:
    """Return `profile` with the values of the session's rules, and the agent's default for each changed setting."""
    if new_ids := task.configuring_step_ids:
        earlier_ids = [
            step_id for step_id in session.metadata.get("configuring_step_ids", ()) if step_id not in new_ids
        ]
        update_session_metadata(session, configuring_step_ids=[*earlier_ids, *new_ids])
        task.configuring_step_ids = []
    if not (rules := _list_rules(task, session, profile)):
        return profile, {}
    values: dict[str, str] = {}
    changed_names: set[str] = set()
    for rule in rules:
        if rule.operation == "restore_original":
            values.clear()
        values |= {**rule.config_options, **({"model": rule.model} if rule.model else {})}
        changed_names.update(values)
    configured_profile = copy(profile)
    configured_profile.model = values.pop("model", profile.model)
    configured_profile.config_options = {**profile.config_options, **values}
    defaults = session.metadata.get("default_settings", {})
    return configured_profile, {name: defaults[name] for name in changed_names if name in defaults}


def _list_rules(task: Task, session: TaskSession, profile: AgentProfile) -> list[SessionRule]:
    """Oldest first. A step that was deleted, or is of another workflow, has none."""
    definition = get_definition(task)
    step_ids = [UUID(step_id) for step_id in session.metadata.get("configuring_step_ids", ())]
    steps = [definition.get_step(step_id) for step_id in step_ids if step_id in definition.step_indexes]
    return [rule for step in steps for rule in step.session_rules if matches_agent_name(profile, rule.agent_name)]
