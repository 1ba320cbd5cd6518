"""The only code that changes tasks. It does no I/O with agents or git.

Imports point one way: `maintenance -> commands | dispatch -> rules -> store`.

| Package | Holds |
|---|---|
| `commands` | What users and agents ask for. These are exported here |
| `dispatch` | What a runner claims and reports |
| `maintenance` | Periodic work: reconciling, archiving, pruning |
| `rules` | What follows from a change. `rules.flush` lists it in order |
| `store` | Loading and writing rows inside a unit of work |

A command takes a task or its id and an actor, runs in one unit of work, and raises `ApplicationError`. The caller
checks access (`tasks.permissions`). Gates, brakes and superseded turns are enforced here.
"""

from tasks.lifecycle.commands.attached_sessions import (
    attach_session,
    collect_prompts,
    disconnect_session,
    mark_tools_listed,
)
from tasks.lifecycle.commands.attachments import attach_stored_file, request_attachment
from tasks.lifecycle.commands.attempts import duplicate_task, keep_attempt
from tasks.lifecycle.commands.comments import (
    add_comment,
    delete_comment,
    edit_comment,
    publish_findings,
    resolve_comment,
)
from tasks.lifecycle.commands.completion import complete_step_manually, signal_step
from tasks.lifecycle.commands.control import (
    approve_move,
    cancel_turn,
    recheck_edited_files,
    start_task,
    stop_agent,
    stop_task,
)
from tasks.lifecycle.commands.create import CreateResult, create_task, create_tasks
from tasks.lifecycle.commands.decisions import capture_files_before_vote, record_agent_decision
from tasks.lifecycle.commands.dependencies import add_dependency, remove_dependency
from tasks.lifecycle.commands.documents import write_document
from tasks.lifecycle.commands.files import (
    find_merge_refusal,
    merge_task,
    request_capture,
    rerun_setup,
    restore_checkpoint,
    update_from_base,
)
from tasks.lifecycle.commands.idempotency import run_once
from tasks.lifecycle.commands.messages import send_message
from tasks.lifecycle.commands.previews import start_preview, stop_preview
from tasks.lifecycle.commands.pull_requests import (
    link_pull_request,
    merge_pull_requests,
    open_pull_requests,
    report_fix_outcome,
    unlink_pull_request,
    update_pull_request,
)
from tasks.lifecycle.commands.pushes import push_task
from tasks.lifecycle.commands.questions import answer_question, ask_question
from tasks.lifecycle.commands.references import resolve_workspace_id
from tasks.lifecycle.commands.repositories import set_task_repository
from tasks.lifecycle.commands.reviews import submit_review
from tasks.lifecycle.commands.update import (
    Disposition,
    archive_task,
    delete_task,
    detach_task,
    move_task,
    save_plan,
    set_state,
    set_states,
    unarchive_task,
    update_task,
)
from tasks.lifecycle.store.loaders import lock_task, lock_tasks
from tasks.lifecycle.store.pull_requests import PullRequestOperation

__all__ = [
    "CreateResult",
    "Disposition",
    "PullRequestOperation",
    "add_comment",
    "add_dependency",
    "answer_question",
    "approve_move",
    "archive_task",
    "ask_question",
    "attach_session",
    "attach_stored_file",
    "cancel_turn",
    "capture_files_before_vote",
    "collect_prompts",
    "complete_step_manually",
    "create_task",
    "create_tasks",
    "delete_comment",
    "delete_task",
    "detach_task",
    "disconnect_session",
    "duplicate_task",
    "edit_comment",
    "find_merge_refusal",
    "keep_attempt",
    "link_pull_request",
    "lock_task",
    "lock_tasks",
    "mark_tools_listed",
    "merge_pull_requests",
    "merge_task",
    "move_task",
    "open_pull_requests",
    "publish_findings",
    "push_task",
    "recheck_edited_files",
    "record_agent_decision",
    "remove_dependency",
    "report_fix_outcome",
    "request_attachment",
    "request_capture",
    "rerun_setup",
    "resolve_comment",
    "resolve_workspace_id",
    "restore_checkpoint",
    "run_once",
    "save_plan",
    "send_message",
    "set_state",
    "set_states",
    "set_task_repository",
    "signal_step",
    "start_preview",
    "start_task",
    "stop_agent",
    "stop_preview",
    "stop_task",
    "submit_review",
    "unarchive_task",
    "unlink_pull_request",
    "update_from_base",
    "update_pull_request",
    "update_task",
    "write_document",
]
