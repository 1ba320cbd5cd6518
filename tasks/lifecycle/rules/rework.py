"""Sending work back to its agent, and reopening finished work that has changed."""

from tasks.lifecycle.rules import transitions
from tasks.lifecycle.store.completion_signal import clear_signal
from tasks.lifecycle.store.run_queue import enqueue_run
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Run, State, Task
from tasks.worktree_spec import BaseConflict, WorkError
from workflows.prompts import quote_text, render_prompt_template


def can_rework(task: Task) -> bool:
    return not task.archived_at and task.state not in (State.FAILED, State.CANCELLED)


def send_back(task: Task, reason: str, prompt: str, *, leaves_step: bool = False) -> None:
    """Withdraw the task's completion and prompt its agent. `leaves_step` moves it back to its agent's step."""
    clear_signal(task, reason)
    if leaves_step or task.is_terminal:
        transitions.reopen_task(task, reason)
    enqueue_run(task, cause=Run.Cause.REWORK, text=prompt)


def send_back_once(task: Task, reason: str, prompt: str, user_message: str) -> None:
    """The first time in a visit, like `send_back`. After that the task waits for a user, who sees `user_message`."""
    if task.is_terminal:
        transitions.reopen_task(task, reason)
    visit = task.current_visit
    if visit.was_sent_back:
        clear_signal(task, reason)
        visit.stop_reason = user_message
        task.notes.append(prompt)
    else:
        visit.was_sent_back = True
        send_back(task, reason, prompt)


def return_uncommittable_work(task: Task, error: WorkError) -> None:
    """A hook's refusal goes back every time, like a failed check. A state that needs a decision goes back once."""
    summary = "A git hook refused to commit the work." if error.is_from_hook else error.message
    record_event(task, EventKind.COMMIT_FAILED, summary, output=error.message)
    prompt = render_prompt_template("commit_failed", is_from_hook=error.is_from_hook, output=quote_text(error.message))
    if error.is_from_hook:
        send_back(task, "a git hook refused its work", prompt)
    else:
        send_back_once(task, "its work cannot be committed", prompt, f"Its work cannot be committed. {error.message}")


def render_base_conflicts(conflicts: list[BaseConflict]) -> str:
    entries = [(conflict, quote_text(conflict.message)) for conflict in conflicts]
    return render_prompt_template("base_conflict", entries=entries)


def reopen_changed_task(task: Task, reason: str, *, is_work_done: bool) -> None:
    """A completed task's files have changed. If `is_work_done`, its checks and approvals are repeated at once."""
    if task.state == State.COMPLETED and not task.archived_at:
        transitions.reopen_task(task, reason)
        task.state, visit = State.REVIEW, task.current_visit
        visit.is_turn_complete_due = is_work_done and not visit.pending_move
        if not is_work_done:
            visit.is_prompted = visit.requires_new_signal = True  # As if a signal had been withdrawn.
            visit.stop_reason = f"It was reopened, because {reason}. Write to its agent, or complete the step."
