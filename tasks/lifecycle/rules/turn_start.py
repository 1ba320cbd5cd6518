"""The start of a turn, for launched and attached agents alike."""

from tasks.lifecycle.rules import limits, reviews, transitions
from tasks.lifecycle.store.completion_signal import clear_signal
from tasks.lifecycle.store.loaders import get_step
from tasks.lifecycle.store.run_queue import update_run
from tasks.lifecycle.store.worktrees import get_revision, set_approved_revision
from tasks.models import Run, State, Task, TaskSession
from tasks.unit_of_work import mark_dirty
from workflows.engine.actions import Trigger


def prepare_turn(task: Task, run: Run) -> bool:
    """Enforce the limits on prompts, and fire `on_turn_start`. Return false if either leaves the run waiting."""
    if run.attempt == 1 and not limits.enforce_prompt_limits(task, run):
        return False
    if run.cause == Run.Cause.MESSAGE and task.is_open and get_step(task).get_actions(Trigger.TURN_START):
        if not run.payload.get("fired_turn_start"):
            update_run(run, payload={**run.payload, "fired_turn_start": True})
            transitions.fire_trigger(task, Trigger.TURN_START)
        return not (task.current_visit.pending_entry or task.limit_kind)
    return True


def start_turn(task: Task, run: Run, session: TaskSession) -> None:
    """Bind `run` to the current visit and to `session`. The caller saves the run."""
    clear_signal(task, "another turn began")
    task.unattended_prompt_count += run.attempt == 1
    task.current_visit.stop_reason = ""
    if task.state == State.COMPLETED and run.is_user_message:
        run.payload = {**run.payload, "is_follow_up": True}  # If it changes the files, the task is reopened.
    if get_step(task).starts_agent:  # The workflow itself asks for work after the approval, as after a plan's.
        set_approved_revision(task, "")
    if task.current_visit.reviewed_revision is not None and (session.is_attached or not get_revision(task)):
        reviews.restart_reviews(task, "its agent has worked on it again")  # No revision would show a change.
    if task.is_open:
        task.state = State.IN_PROGRESS
    run.visit, run.step_id, run.session_id = task.visit, task.workflow_step_id, session.id
    mark_dirty(task)


def get_position_fields(task: Task, session: TaskSession) -> dict[str, object]:
    """The values of the session's fields that record the visit and the step of its last turn."""
    return {"last_visit": task.visit, "last_step_id": task.workflow_step_id if task.is_open else session.last_step_id}
