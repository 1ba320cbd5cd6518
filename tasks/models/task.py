import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from django.conf import settings
from django.db import models
from django.db.models import Count, F, Q
from django.db.models.functions import Coalesce
from django.utils import timezone

from kandev.core.db.json_decoder import StoredJsonDecoder
from kandev.core.errors import Conflict
from kandev.core.types import MAX_NAME, MAX_TITLE
from tasks.models.change_tracking import ChangeTrackingModel, copy_value
from tasks.models.step_visit import StepVisit
from tasks.unit_of_work import begin_unit_of_work
from workflows.models import AgentProfile, Repository, Workflow, WorkflowStep, Workspace


class State(models.TextChoices):
    CREATED = "CREATED"
    SCHEDULING = "SCHEDULING"
    TODO = "TODO"
    IN_PROGRESS = "IN_PROGRESS"
    REVIEW = "REVIEW"
    BLOCKED = "BLOCKED"
    WAITING_FOR_INPUT = "WAITING_FOR_INPUT"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


class Priority(models.TextChoices):
    CRITICAL = "critical"
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


class LimitKind(models.TextChoices):
    """The limit that applied a task's brake."""

    VISITS = "visits"
    PROMPTS = "prompts"
    BUDGET = "budget"
    TASKS = "tasks"
    FIX_ROUNDS = "fix_rounds"
    INTERNAL_ERROR = "internal_error"


class AttemptStatus(models.TextChoices):
    UNDECIDED = "undecided"
    KEPT = "kept"
    DISCARDED = "discarded"


WITHHELD_STATUSES = (AttemptStatus.UNDECIDED, AttemptStatus.DISCARDED)
TERMINAL_STATES = ("COMPLETED", "FAILED", "CANCELLED")

# These filters test `finished_at`, not `state`: SQLite uses a partial index only if its condition has no parameters.
# The two disagree only after a `QuerySet.update()` of `state`, until the reconciler has saved the task.
OPEN = Q(finished_at__isnull=True, archived_at__isnull=True)
ACTIVE_CHILD = Q(archived_at__isnull=True, is_ephemeral=False)
OPEN_CHILD = OPEN & Q(is_ephemeral=False)
UNREPORTED_CHILD = ACTIVE_CHILD & Q(finished_at__isnull=False, reported_cycle__lt=F("completion_cycle"))

AWAITS_ENTRY = Q(visit_row__pending_entry__isnull=False)
HAS_ENTERED = Q(visit_row__pending_entry__isnull=True)
USED_SLOT_COUNT = Count(Coalesce("visit_row__wip_slot", "id"), distinct=True)  # A lent slot counts once.

_NULL_WHILE_OPEN = ("archived_at", "finished_at")
# These are never written from an instance that was read without the lock.
_LOCK_PROTECTED_NAMES = {"completion_cycle", "finished_at", "reported_cycle", "visit_row_id", "has_pending_entry"}


class Task(ChangeTrackingModel):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    workspace = models.ForeignKey(Workspace, models.PROTECT, related_name="tasks", db_index=False)
    workflow = models.ForeignKey(Workflow, models.PROTECT, related_name="tasks", db_index=False)
    workflow_step = models.ForeignKey(WorkflowStep, models.PROTECT, related_name="tasks", db_index=False)
    parent = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="children")
    title = models.CharField(max_length=MAX_TITLE)
    description = models.TextField(blank=True)
    state = models.CharField(max_length=20, choices=State, default=State.CREATED)
    priority = models.CharField(max_length=10, choices=Priority, default=Priority.MEDIUM)
    is_ephemeral = models.BooleanField(default=False)
    autopilot = models.BooleanField(default=False, help_text="Its agent asks the parent's agent, not a person.")
    external_id = models.CharField(max_length=MAX_NAME, blank=True)
    metadata = models.JSONField(default=dict, blank=True, decoder=StoredJsonDecoder)
    agent_profile = models.ForeignKey(AgentProfile, models.SET_NULL, null=True, blank=True, related_name="+")
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(default=timezone.now)
    archived_at = models.DateTimeField(null=True, blank=True)

    # Files
    repositories = models.ManyToManyField(Repository, through="TaskRepository", related_name="tasks")
    shares_parent_worktree = models.BooleanField(default=False)
    worktree = models.ForeignKey("Worktree", models.SET_NULL, null=True, blank=True, related_name="tasks")
    has_pull_requests = models.BooleanField(default=False, editable=False)  # It saves the others a query.
    host = models.CharField(max_length=100, blank=True)  # The host that has its tree's worktrees.

    # Hierarchy and dependencies
    root_id = models.UUIDField(db_index=True, editable=False)
    depth = models.PositiveIntegerField(default=0)
    creator_task_id = models.UUIDField(null=True, blank=True)  # The task whose agent created this one.
    origin_id = models.UUIDField(null=True, blank=True)  # The task whose `unattended_task_count` counted this one.
    awaits_predecessors = models.BooleanField(default=False)
    # Empty unless it has an `Attempt`.
    attempt_status = models.CharField(max_length=10, choices=AttemptStatus, blank=True, editable=False)

    # Outcome
    finished_at = models.DateTimeField(null=True, blank=True)
    completion_cycle = models.PositiveIntegerField(default=0)  # How many times it has become terminal.
    reported_cycle = models.PositiveIntegerField(default=0)  # The last cycle that woke its parent.
    merged_cycle = models.PositiveIntegerField(default=0)  # The last cycle that its parent merged.
    merge_conflicts = models.JSONField(default=list, blank=True)
    summary = models.TextField(blank=True)
    error = models.TextField(blank=True)
    tokens = models.PositiveBigIntegerField(default=0)
    cost = models.FloatField(default=0)

    # Position in the workflow. `current_visit` has the state of the visit.
    visit = models.PositiveIntegerField(default=1)
    visit_row = models.ForeignKey(
        StepVisit, models.DO_NOTHING, null=True, editable=False, related_name="+", db_constraint=False, db_index=False
    )
    # Derived from `current_visit.pending_entry` by `save()`, so that an index separates a step's queue and its holders.
    has_pending_entry = models.BooleanField(default=False, editable=False)
    entered_at = models.DateTimeField(default=timezone.now)
    visit_counts = models.JSONField(default=dict, blank=True)  # By step id.
    workflow_data = models.JSONField(default=dict, blank=True, decoder=StoredJsonDecoder)

    # The agent, and the content of its next prompt
    primary_session = models.ForeignKey("TaskSession", models.SET_NULL, null=True, blank=True, related_name="+")
    run_count = models.PositiveIntegerField(default=0)
    plan_mode = models.BooleanField(default=False)
    reset_context = models.BooleanField(default=False)
    configuring_step_ids = models.JSONField(default=list, blank=True)  # Their `configure_session` awaits a turn.
    handoff = models.TextField(blank=True)
    child_summaries = models.JSONField(default=list, blank=True)
    notes = models.JSONField(default=list, blank=True)
    # If false, neither it nor an ancestor has an attachment, so a turn needs no query for them.
    may_have_attachments = models.BooleanField(default=False, editable=False)
    has_undelivered_comments = models.BooleanField(default=False, editable=False)  # If false, a prompt saves a query.

    # The brake, and the counters since a user last acted
    limit_kind = models.CharField(max_length=20, choices=LimitKind, blank=True)  # Empty: no brake is applied.
    limit_reason = models.TextField(blank=True)  # For display only.
    unattended_visit_counts = models.JSONField(default=dict, blank=True)
    unattended_prompt_count = models.PositiveIntegerField(default=0)
    unattended_task_count = models.PositiveIntegerField(default=0)
    budget_baseline_tokens = models.PositiveBigIntegerField(default=0)  # The tree's usage at the last release.
    budget_baseline_cost = models.FloatField(default=0)
    budget_alert_percentage = models.PositiveSmallIntegerField(default=0)  # The last threshold of `on_budget_alert`.
    wake_failures = models.PositiveIntegerField(default=0)

    has_changing_tree = False  # Loaded with the locked task. See `tasks.lifecycle.rules.subtrees`.
    previous_values: dict[str, Any]  # During `post_save`: the stored values of the fields that this save changed.

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["workspace", "external_id"], condition=~Q(external_id=""), name="one_task_per_external_id"
            ),
            models.CheckConstraint(condition=Q(state__in=State.values), name="task_state_is_known"),
            models.CheckConstraint(condition=~Q(parent=F("id")), name="task_is_not_its_own_parent"),
        ]
        indexes = [
            models.Index(fields=["workspace", "archived_at", "created_at", "id"], name="tasks_of_workspace"),
            models.Index(fields=["workflow", "archived_at", "created_at", "id"], name="tasks_of_workflow"),
            models.Index(fields=["workflow_step", "archived_at", "entered_at"], name="tasks_of_step"),
            models.Index(fields=["workspace", "external_id"], name="tasks_by_external_id"),
            # The null columns are keys too, or SQLite prefers the indexes above and scans finished tasks.
            models.Index(fields=["workspace", *_NULL_WHILE_OPEN], condition=OPEN, name="open_tasks_of_workspace"),
            models.Index(
                fields=["workflow_step", *_NULL_WHILE_OPEN, "entered_at"], condition=OPEN, name="open_tasks_of_step"
            ),
            models.Index(
                fields=["workflow_step", *_NULL_WHILE_OPEN, "priority", "entered_at", "id"],
                condition=OPEN & Q(awaits_predecessors=False),
                name="unblocked_tasks_of_step",
            ),
            models.Index(
                fields=["workflow_step", "has_pending_entry", *_NULL_WHILE_OPEN, "entered_at", "id"],
                condition=OPEN & Q(awaits_predecessors=False),
                name="wip_queue_of_step",
            ),
            models.Index(fields=["parent"], condition=OPEN_CHILD, name="open_children"),
            models.Index(fields=["parent"], condition=UNREPORTED_CHILD, name="unreported_children"),
            models.Index(fields=["state", "finished_at"], name="uncounted_transitions"),
        ]

    def __str__(self) -> str:
        return self.title

    def save(self, **options: Any) -> None:
        """Write the changed fields and the current visit, and count a completion cycle if the task became terminal.

        Writing only changed fields keeps a stale instance from reverting what was committed since it was read.
        `tasks.signals.handle_task_saved` applies the effects of the change.
        """
        is_new, update_fields = self._state.adding, options.get("update_fields")
        names = self.get_changed_names() if update_fields is None else self.resolve_attribute_names(update_fields)
        visit = vars(self).get("current_visit")
        if not (is_new or names or (visit and visit.get_changed_names())):
            return
        excluded_changes = {}
        with self._restore_tracking_on_error(), begin_unit_of_work(self.workspace_id) as unit:
            tasks = unit.get_rows(Task)
            if is_new:
                self.root_id = self.parent.root_id if self.parent else self.id
                self.depth = self.parent.depth + 1 if self.parent else 0
            elif tasks.get(self.id) is not self:
                names -= _LOCK_PROTECTED_NAMES
                excluded_changes = self._reload_except(names)
            tasks[self.id] = self
            names |= self._save_visit()
            if is_new or "state" in names:
                names |= self._count_completion_cycle()
            self.updated_at, self.previous_values = timezone.now(), {}
            if not is_new:
                options["update_fields"] = {*names, "updated_at"}
                stored, values = self._stored_values, vars(self)
                self.previous_values = {name: stored[name] for name in names if stored[name] != values[name]}
            self.mark_stored(None if is_new else options["update_fields"])  # Before `post_save`, which may save again.
            super().save(**options)
        vars(self).update(excluded_changes)

    def _reload_except(self, names: set[str]) -> dict[str, Any]:
        """Refresh a stale instance, and return its changes outside `names`, which nested saves must not write."""
        excluded_names = self.get_changed_names() - names - _LOCK_PROTECTED_NAMES
        excluded_changes = {name: vars(self)[name] for name in excluded_names}
        stored_values: dict[str, Any] = dict(Task.objects.values().get(id=self.id))
        visit_changes = self._get_visit_changes(stored_values["visit"])
        for name in stored_values.keys() - names:
            setattr(self, name, copy_value(stored_values[name]))
        self._stored_values = stored_values
        vars(self).pop("current_visit", None)
        for name, value in visit_changes.items():
            setattr(self.current_visit, name, value)
        return excluded_changes

    def _get_visit_changes(self, stored_visit_number: int) -> dict[str, Any]:
        """Return the unsaved changes to `current_visit`. Raises `Conflict` if that visit is no longer current."""
        if not (visit := vars(self).get("current_visit")) or not (changed_names := visit.get_changed_names()):
            return {}
        if visit.number != stored_visit_number:
            raise Conflict(f"Cannot save changes to visit {visit.number}: the current visit is {stored_visit_number}.")
        return {name: getattr(visit, name) for name in changed_names}

    @contextmanager
    def _restore_tracking_on_error(self) -> Iterator[None]:
        """Without this, a second `save()` after a failed commit would find no change to write."""
        stored_values, is_new = dict(vars(self).get("_stored_values", {})), self._state.adding
        try:
            yield
        except BaseException:
            self._stored_values, self._state.adding = stored_values, is_new
            raise

    def _count_completion_cycle(self) -> set[str]:
        stored = {"finished_at": None, "completion_cycle": 0} if self._state.adding else self._stored_values
        if self.is_terminal == (stored["finished_at"] is not None):
            return set()
        self.finished_at = timezone.now() if self.is_terminal else None
        self.completion_cycle = (stored["completion_cycle"] or 0) + self.is_terminal
        return {"finished_at", "completion_cycle"}

    def _save_visit(self) -> set[str]:
        visit = vars(self).get("current_visit")
        if not visit or not visit.save_changes():
            return set()
        values = {"visit_row_id": visit.id, "has_pending_entry": visit.pending_entry is not None}
        changed_names = {name for name, value in values.items() if getattr(self, name) != value}
        vars(self).update(values)
        return changed_names

    def refresh_from_db(self, using: str | None = None, fields: Any = None, from_queryset: Any = None) -> None:
        super().refresh_from_db(using, fields, from_queryset)
        if not fields:
            vars(self).pop("current_visit", None)

    @property
    def is_withheld(self) -> bool:
        """An attempt that has not been kept neither completes nor lands."""
        return self.attempt_status in WITHHELD_STATUSES

    @cached_property
    def current_visit(self) -> StepVisit:
        if self.visit_row_id:
            return StepVisit.objects.get(id=self.visit_row_id)
        visit = StepVisit(task_id=self.id, number=self.visit, step_id=self.workflow_step_id)
        visit.mark_stored()
        return visit

    def begin_visit(self, workflow_id: uuid.UUID, step_id: uuid.UUID) -> None:
        """End the current visit and begin one on `step_id`. The caller saves the task."""
        ended_visit = self.current_visit
        ended_visit.pending_entry = ended_visit.pending_move = ended_visit.wip_slot = None
        ended_visit.save_changes()
        del self.current_visit
        self.workflow_id, self.workflow_step_id, self.visit_row_id = workflow_id, step_id, None
        self.has_pending_entry = False
        self.visit += 1
        self.entered_at = timezone.now()

    @property
    def is_terminal(self) -> bool:
        return self.state in TERMINAL_STATES

    @property
    def is_open(self) -> bool:
        return not self.is_terminal and self.archived_at is None


def filter_unarchived[Row](tasks: models.QuerySet[Task, Row]) -> models.QuerySet[Task, Row]:
    """Keep the order of `tasks`. PostgreSQL sorts every row unless it begins, like the indexes, with `archived_at`."""
    return tasks.filter(archived_at__isnull=True).order_by("archived_at", *tasks.query.order_by)
