"""The external triggers that have occurred in a visit and have not fired. `rules.external_triggers` fires them."""

from tasks.lifecycle.store.loaders import get_step
from tasks.lifecycle.store.run_queue import get_unstarted_runs, update_run
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Task
from tasks.models.json_types import PendingTrigger
from tasks.unit_of_work import mark_dirty
from workflows.engine.triggers import TRIGGER_SPECS, Trigger


def request_trigger(task: Task, trigger: Trigger, note: str = "") -> None:
    """Make `trigger` fire once, if the task is open and its step has actions for it.

    Call it in the transaction that stores the cause. `note` goes into the next prompt of the task's agent.
    """
    if task.is_open and get_step(task).get_actions(trigger):
        task.current_visit.pending_triggers.append(PendingTrigger(trigger=trigger.value, note=note))
        mark_dirty(task)


def pop_pending_trigger(task: Task) -> Trigger:
    """Remove the oldest pending trigger, and record that it fires. The caller applies its actions."""
    pending = task.current_visit.pending_triggers.pop(0)
    trigger = Trigger(pending["trigger"])
    record_event(task, EventKind.TRIGGER_FIRED, f"{trigger} fired: {TRIGGER_SPECS[trigger].reason}.", trigger=trigger)
    if pending["note"] and pending["note"] not in task.notes:
        task.notes.append(pending["note"])
    # One request can both send a message and fire a trigger, as a review does. See `enqueue_workflow_prompt`.
    if message := next((run for run in get_unstarted_runs(task) if run.is_user_message), None):
        update_run(message, payload={**message.payload, "absorbs_prompts": True})
    return trigger
