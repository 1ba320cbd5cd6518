"""The simulated pull request of a task. Follows `tasks.lifecycle.rules.pull_requests` and `pull_request_feedback`."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

from workflows.engine.actions import CreatePullRequest, Trigger
from workflows.engine.definitions import StepDefinition
from workflows.simulation.scenario import TraceLine

FEEDBACK = "(the logs of its failed checks, or its review comments)"  # A placeholder.
# What the code host can report instead of a ready pull request, in the order in which a scenario's events occur.
_EVENT_NOTES = {
    Trigger.PR_CHECKS_FAILED: "A check of the pull request fails.",
    Trigger.PR_CHANGES_REQUESTED: "A reviewer requests changes on the pull request.",
    Trigger.PR_CLOSED: "A person closes the pull request.",
    Trigger.PR_MERGED: "A person merges the pull request.",
}
PULL_REQUEST_TRIGGERS = (Trigger.PR_READY, *_EVENT_NOTES)


@dataclass
class SimulatedPullRequest:
    action: CreatePullRequest
    step_index: int  # Of the step that opened it. On an earlier step, the task is still working on it.
    is_ready: bool = False  # In this visit, and for the current head.
    is_merge_requested: bool = False  # In this visit.

    def await_event(
        self, step: StepDefinition, consume_event: Callable[[Trigger], bool]
    ) -> Generator[TraceLine, None, Trigger]:
        """Return the trigger of the next event. Unless the scenario has another, it becomes ready and is merged."""
        if trigger := next(filter(consume_event, _EVENT_NOTES), None):
            yield TraceLine("note", _EVENT_NOTES[trigger])
            return trigger
        if not self.is_ready:
            self.is_ready = True
            consume_event(Trigger.PR_READY)
            if self.action.draft:
                yield TraceLine("note", "A person marks the draft as ready for review.")
            yield TraceLine("note", "The pull request is ready: its checks pass, and its reviews allow a merge.")
            if step.get_actions(Trigger.PR_READY):
                return Trigger.PR_READY
        is_automatic = self.is_merge_requested or self.action.auto_merge_enabled
        yield TraceLine("note", "Kandev merges the pull request." if is_automatic else _EVENT_NOTES[Trigger.PR_MERGED])
        return Trigger.PR_MERGED
