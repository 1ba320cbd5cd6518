"""The step editor's labels and help texts."""

from dataclasses import asdict
from typing import Any, NamedTuple, get_args

from kandev.core.types import MAX_NAME
from workflows.engine.actions import EventsErrorCode, InvalidEventsError, MergeStrategy
from workflows.engine.quorum import COUNT_PREFIX, Role
from workflows.engine.triggers import DEFAULT_CADENCE_SECONDS, TRIGGER_SPECS, Trigger
from workflows.models import AgentProfile, Workflow
from workflows.participants import get_member_names

COLORS = {
    "": "None",
    "bg-neutral-400": "Grey",
    **{f"bg-{name}-500": name.title() for name in ("blue", "cyan", "green", "yellow", "orange", "red", "purple")},
}

# (label, help text) for each form field, in display order. The fields from `required_checks` on are collapsed.
STEP_FIELD_LABELS = {
    "name": ("Name", ""),
    "prompt": (
        "Prompt",
        "Sent when the agent starts. Empty sends the task's description; otherwise write {{task_prompt}} where that "
        "belongs. Also: {task_title}, {task_id}, {step_entry_number}, {data.KEY}, @saved-prompt.",
    ),
    "agent_profile": ("Agent", ""),
    "auto_advance_requires_signal": (
        "Wait for the completion signal",
        "The turn counts as complete only after the agent calls step_complete_kandev. Until then, no move runs.",
    ),
    "cancel_triggers_turn_complete": (
        "Cancelling a turn completes it",
        "When a user cancels a turn, the task advances even without a signal.",
    ),
    "complete_task_on_enter": (
        "Complete task when entering this step",
        "Acts only on the final step. Without it a task never finishes, and its parent is never woken.",
    ),
    "is_start_step": ("New tasks start here", ""),
    "allow_manual_move": ("People and agents may move tasks here", ""),
    "required_checks": (
        "Required checks",
        "Names of the repository's checks that must pass, one per line. * means all that it has, which may be none.",
    ),
    "max_visits": ("Most visits", "After this many visits without user input, the task waits for a user."),
    "signal_reminders": ("Signal reminders", "How often an agent that stops without the signal is reminded."),
    "wip_limit": ("Most tasks at once", "0 means no limit."),
    "pull_from": ("Pull tasks from", "Fills free slots with tasks from that step. Needs a limit on tasks at once."),
    "auto_archive_after_hours": ("Archive after hours", "0 means never."),
    "profile_session_start_policy": ("When this step's agent takes over", ""),
    "profile_session_end_policy": ("When another agent takes over", ""),
    "resumed_session": ("Go back to the conversation of", ""),
    "color": ("Colour", ""),
    "show_in_command_panel": ("Show in the command panel", "Has no effect. It is kept for export."),
}

# Lint messages name these fields by their file keys, so the editor displays the key beside the label.
LINT_FIELDS = ("complete_task_on_enter", "auto_advance_requires_signal", "required_checks", "max_visits", "wip_limit")


class GuardLabels(NamedTuple):
    title: str
    empty_label: str
    choices: list[tuple[object, str]]


ACTIONS = {
    "move_to_next": "Move to the next step",
    "move_to_previous": "Move to the previous step",
    "move_to_step": "Move to step…",
    "auto_start_agent": "Start the agent with the prompt",
    "queue_run": "Wake the agent with a reason",
    "queue_run_for_each_participant": "Ask each participant",
    "ensure_participant_seat": "Ensure a role is filled",
    "clear_decisions": "Clear the decisions",
    "run_code_review": "Run an advisory review",
    "reset_agent_context": "Reset the agent's context",
    "enable_plan_mode": "Turn plan mode on",
    "disable_plan_mode": "Turn plan mode off",
    "set_session_mode": "Set the agent's mode",
    "configure_session": "Set the agent's model and options",
    "merge_to_base": "Merge into the base branch",
    "create_pull_request": "Open a pull request",
    "merge_pull_request": "Merge the pull request once it is ready",
    "set_workflow_data": "Set workflow data",
}

MERGE_STRATEGIES = [("", "The repository's strategy"), *((name, name.title()) for name in get_args(MergeStrategy))]

GUARDS = {
    "children": GuardLabels(
        "Children", "However they ended", [("all_succeeded", "If all succeeded"), ("any_failed", "If any failed")]
    ),
    "blockers": GuardLabels(
        "Blockers", "With or without blockers", [(False, "If no blockers"), (True, "If it has blockers")]
    ),
    "checks": GuardLabels(
        "Checks", "Unless checks fail", [("passed", "If checks passed"), ("failed", "If checks failed")]
    ),
}

THRESHOLDS = {
    "all_approve": "If all approve",
    "majority_approve": "If most approve",
    "any_reject": "If any rejects",
    "all_decide": "If all decide",
}

# The error text for each required input of an action, by its key in `config`.
INPUT_HINTS = {
    "threshold": "Enter a number of approvals from 1 to 99.",
    "step_id": "Choose the step to move to.",
    "mode": f"Enter a mode of 1 to {MAX_NAME} characters.",
    "cadence_seconds": "Enter a whole number of seconds.",
    "rules": "Add at least one rule, and only one for each agent.",
    "key": f"Enter a key of 1 to {MAX_NAME} characters.",
}


def format_threshold(threshold: str) -> str:
    return THRESHOLDS.get(threshold) or f"If {threshold.removeprefix(COUNT_PREFIX)} approve"


def build_editor_labels(workflow: Workflow | None) -> dict[str, Any]:
    """Return the labels that the editor's templates and scripts read."""
    return {
        "triggers": [{"name": name, **asdict(spec)} for name, spec in TRIGGER_SPECS.items()],
        "actions": ACTIONS,
        "guards": GUARDS,
        "thresholds": THRESHOLDS,
        "roles": [(role, role.title()) for role in get_args(Role)],
        "profiles": list(AgentProfile.objects.values_list("id", "name")),
        "members": list(get_member_names(workflow.workspace_id).items()) if workflow else [],
        "merge_strategies": MERGE_STRATEGIES,
        "default_cadence_seconds": DEFAULT_CADENCE_SECONDS,
        "lint_fields": LINT_FIELDS,
    }


def format_events_error(error: InvalidEventsError) -> str:
    """Use the editor's labels for an error in one of its inputs, and the error's own message for any other."""
    match error.code, error.path:
        case (
            EventsErrorCode.INVALID_CONFIG_VALUE,
            (str(trigger), int(index), "config", str(key))
            | (str(trigger), int(index), "config", "if", "wait_for_quorum", str(key)),
        ) if key in INPUT_HINTS:
            return f"{TRIGGER_SPECS[Trigger(trigger)].title}, action {index + 1}: {INPUT_HINTS[key]}"
    return error.message
