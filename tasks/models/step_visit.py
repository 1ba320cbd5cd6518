import uuid

from django.db import models
from django.db.models import Q

from kandev.core.types import MAX_NAME
from tasks.models.change_tracking import ChangeTrackingModel
from tasks.models.json_types import PendingEntry, PendingMove, PendingTrigger


class StepVisit(ChangeTrackingModel):
    """The state of one stay of a task on a step. Change it through `Task.current_visit`, and save the task.

    The row is inserted when a field first differs from its default, so a task in a backlog has none.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    task = models.ForeignKey("Task", models.CASCADE, related_name="visits", db_index=False)
    number = models.PositiveIntegerField()  # `Task.visit` while this visit is the current one.
    step_id = models.UUIDField()

    # These three are null once the visit has ended.
    pending_entry: models.JSONField[PendingEntry | None, PendingEntry | None] = models.JSONField(null=True, blank=True)
    pending_move: models.JSONField[PendingMove | None, PendingMove | None] = models.JSONField(null=True, blank=True)
    wip_slot = models.UUIDField(null=True, blank=True)  # A descendant that borrows the slot has the same value.

    is_prompted = models.BooleanField(default=False)
    is_turn_complete_due = models.BooleanField(default=False)  # `on_turn_complete` fires once nothing blocks it.
    requires_new_signal = models.BooleanField(default=False)  # A signal was cleared; the next prompt says so.
    session_mode = models.CharField(max_length=MAX_NAME, blank=True)  # From `set_session_mode`, for the next turn.
    was_sent_back = models.BooleanField(default=False)  # Its agent was asked once to repair the state of its files.
    # Not null while a `merge_to_base` waits for the task to be idle. Empty means each repository's own strategy.
    merge_strategy = models.CharField(max_length=10, null=True, blank=True)
    # The revision that its reviews and decisions are about. Null until a review is requested or a decision is due.
    reviewed_revision = models.CharField(max_length=64, null=True, blank=True)
    pending_triggers: models.JSONField[list[PendingTrigger], list[PendingTrigger]] = models.JSONField(
        default=list, blank=True
    )
    idle_since = models.DateTimeField(null=True, blank=True)  # Set only while the task waits for `on_heartbeat`.
    merges_pull_requests = models.BooleanField(default=False)  # `merge_pull_request` waits until they are ready.
    stop_reason = models.TextField(blank=True)  # Why the last turn or trigger did not move the task.

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "number"], name="one_row_per_visit")]
        indexes = [models.Index(fields=["task"], condition=Q(pending_entry__isnull=False), name="pending_entries")]

    def __str__(self) -> str:
        return f"Visit {self.number}"

    def save_changes(self) -> bool:
        """Return whether anything was written."""
        if not (changed_names := self.get_changed_names()):
            return False
        self.save(force_insert=self._state.adding, update_fields=None if self._state.adding else changed_names)
        self.mark_stored(changed_names)
        return True
