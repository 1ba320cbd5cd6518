"""The one declaration of each trigger. The parser, the JSON Schema, the editor, lint and the dry run derive from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

DEFAULT_CADENCE_SECONDS = 60
BUDGET_ALERT_PERCENTAGES = (50, 80, 90, 100)


class Trigger(StrEnum):
    ENTER = "on_enter"
    TURN_START = "on_turn_start"
    TURN_COMPLETE = "on_turn_complete"
    EXIT = "on_exit"
    CHILDREN_COMPLETED = "on_children_completed"
    AGENT_ERROR = "on_agent_error"
    MERGED = "on_merged"
    MERGE_FAILED = "on_merge_failed"
    COMMENT = "on_comment"
    BLOCKER_RESOLVED = "on_blocker_resolved"
    APPROVAL_RESOLVED = "on_approval_resolved"
    HEARTBEAT = "on_heartbeat"
    BUDGET_ALERT = "on_budget_alert"
    PR_READY = "on_pr_ready"
    PR_CHECKS_FAILED = "on_pr_checks_failed"
    PR_CHANGES_REQUESTED = "on_pr_changes_requested"
    PR_MERGED = "on_pr_merged"
    PR_CLOSED = "on_pr_closed"


_MOVE_TYPES = ("move_to_next", "move_to_previous", "move_to_step")
_PROMPT_TYPES = ("auto_start_agent", "queue_run")
_REVIEW_TYPES = ("queue_run_for_each_participant", "clear_decisions")
_DEFAULT_TYPES = (*_MOVE_TYPES, *_PROMPT_TYPES, *_REVIEW_TYPES, "set_workflow_data")


@dataclass(frozen=True, kw_only=True)
class TriggerSpec:
    title: str
    short_title: str
    help_text: str = ""
    reason: str = field(default="", doc='Why it fired, as a clause: `Moved from "A" to "B": <reason>.`')
    actions: tuple[str, ...] = _DEFAULT_TYPES
    guards: tuple[str, ...] = field(default=(), doc="The guards that can match on this trigger.")
    is_external: bool = field(
        default=False,
        doc="It can occur at any time in a visit, so it fires through `request_trigger` in the lifecycle.",
    )


# In the editor's order.
TRIGGER_SPECS: Mapping[Trigger, TriggerSpec] = {
    Trigger.ENTER: TriggerSpec(
        title="When a Task Enters",
        short_title="Entry",
        actions=(
            *_PROMPT_TYPES,
            "reset_agent_context",
            "enable_plan_mode",
            "set_session_mode",
            "configure_session",
            "merge_to_base",
            "create_pull_request",
            "merge_pull_request",
            "ensure_participant_seat",
            *_REVIEW_TYPES,
            "run_code_review",
            "set_workflow_data",
        ),
    ),
    Trigger.TURN_COMPLETE: TriggerSpec(
        title="When the Agent's Turn Completes",
        short_title="Turn complete",
        help_text="The first move whose conditions match is applied.",
        reason="the step is complete",
        actions=(*_MOVE_TYPES, "disable_plan_mode", "set_workflow_data"),
        guards=("blockers", "checks", "wait_for_quorum"),
    ),
    Trigger.CHILDREN_COMPLETED: TriggerSpec(
        title="When Child Tasks Complete",
        short_title="Children done",
        help_text="Set this on the step where the parent task waits. It fires when every direct, active child has a "
        "saved state of COMPLETED, FAILED or CANCELLED. Archived or ephemeral children are ignored, as are "
        "grandchildren.",
        reason="its subtasks have finished",
        guards=("children",),
    ),
    Trigger.TURN_START: TriggerSpec(
        title="When a Message Starts a Turn",
        short_title="Message",
        help_text="A move on this trigger skips the next step's entry actions.",
        reason="a turn was started",
        actions=(*_MOVE_TYPES, "set_workflow_data"),
    ),
    Trigger.AGENT_ERROR: TriggerSpec(title="When the Agent Fails", short_title="Failure", reason="its agent failed"),
    Trigger.MERGED: TriggerSpec(
        title="When Its Work Is Merged",
        short_title="Merged",
        help_text="Fires after this step's merge action or a user's merge. If empty, a user's merge completes the "
        "task.",
        reason="its work is merged",
    ),
    Trigger.MERGE_FAILED: TriggerSpec(
        title="When the Merge Fails",
        short_title="Merge failed",
        help_text="If empty, a conflict or a failed check sends the task back to the step where its agent last worked.",
        reason="its work could not be merged",
    ),
    Trigger.COMMENT: TriggerSpec(
        title="When a Comment Is Published",
        short_title="Comment",
        help_text="Fires once per comment, except for those of the task's own agent.",
        reason="a comment was published",
        is_external=True,
    ),
    Trigger.BLOCKER_RESOLVED: TriggerSpec(
        title="When Its Last Blocker Is Resolved",
        short_title="Unblocked",
        help_text="Fires when the last task that this one waits for completes, or that dependency is removed.",
        reason="its last blocker was resolved",
        is_external=True,
    ),
    Trigger.APPROVAL_RESOLVED: TriggerSpec(
        title="When an Approval Is Resolved",
        short_title="Approval",
        help_text="Fires when a user approves the move that waits on this step, or requests changes instead.",
        reason="its approval was resolved",
        is_external=True,
    ),
    Trigger.HEARTBEAT: TriggerSpec(
        title="At Each Heartbeat",
        short_title="Heartbeat",
        help_text="Fires each time that the task has been idle for the cadence.",
        reason="its heartbeat was due",
        is_external=True,
    ),
    Trigger.BUDGET_ALERT: TriggerSpec(
        title="When a Budget Threshold Is Reached",
        short_title="Budget alert",
        help_text="Fires once each at 50, 80, 90 and 100 percent of the workspace's budget for a tree of tasks.",
        reason="its budget reached a threshold",
        is_external=True,
    ),
    Trigger.PR_READY: TriggerSpec(
        title="When Its Pull Request Is Ready",
        short_title="Pull request ready",
        help_text="Fires when its checks have passed, it has no conflict, and its reviews allow a merge.",
        reason="its pull request is ready",
        actions=(*_DEFAULT_TYPES, "merge_pull_request"),
        is_external=True,
    ),
    Trigger.PR_CHECKS_FAILED: TriggerSpec(
        title="When Its Pull Request Fails a Check",
        short_title="Pull request failed",
        help_text="Fires once its checks have settled. A move or a prompt here replaces auto-fix, and gets the logs.",
        reason="its pull request failed a check",
        is_external=True,
    ),
    Trigger.PR_CHANGES_REQUESTED: TriggerSpec(
        title="When Its Pull Request Gets Feedback",
        short_title="Pull request feedback",
        help_text="Fires on a change request or new comments. A move or a prompt here replaces auto-fix.",
        reason="changes were requested on its pull request",
        is_external=True,
    ),
    Trigger.PR_MERGED: TriggerSpec(
        title="When Its Pull Request Is Merged",
        short_title="Pull request merged",
        help_text="Without a move or a prompt here, the task completes.",
        reason="its pull request is merged",
        is_external=True,
    ),
    Trigger.PR_CLOSED: TriggerSpec(
        title="When Its Pull Request Is Closed",
        short_title="Pull request closed",
        help_text="Fires when it is closed without a merge. If empty, the task waits for a user.",
        reason="its pull request was closed",
        is_external=True,
    ),
    Trigger.EXIT: TriggerSpec(
        title="When a Task Leaves", short_title="Exit", actions=("disable_plan_mode", "set_workflow_data")
    ),
}
