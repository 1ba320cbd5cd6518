import uuid
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator, RegexValidator
from django.db import models, transaction

from kandev.core.db.json_decoder import StoredJsonDecoder
from kandev.core.types import MAX_NAME
from workflows.engine.actions import InvalidEventsError, parse_events
from workflows.engine.definitions import DEFAULT_MAX_VISITS, SessionTarget, StepDefinition
from workflows.engine.quorum import Participant, find_duplicate_index
from workflows.models.agent_profile import AgentProfile
from workflows.models.base import TimestampedModel, validate_json_field
from workflows.models.workspace import Workspace
from workflows.step_fields import STEP_FIELDS

SAME_WORKSPACE_MESSAGE = "Choose a workflow of the same workspace."
DUPLICATE_PARTICIPANT_MESSAGE = "Participant {number} repeats an earlier one with the same role. Remove it."


class Workflow(TimestampedModel):
    class Style(models.TextChoices):
        KANBAN = "kanban"
        OFFICE = "office"

    workspace = models.ForeignKey(Workspace, models.CASCADE, related_name="workflows")
    name = models.CharField(max_length=MAX_NAME)
    description = models.TextField(blank=True)
    prompt = models.TextField(blank=True, help_text="Sent before the prompt of every step.")
    agent_profile = models.ForeignKey(AgentProfile, models.SET_NULL, null=True, blank=True, related_name="+")
    style = models.CharField(max_length=10, choices=Style, default=Style.KANBAN)
    subtask_workflow = models.ForeignKey(
        "self",
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        help_text="Empty means this workflow.",
        # The same error as for the id of another workspace's workflow, so that it does not reveal which ids exist.
        error_messages={"invalid": SAME_WORKSPACE_MESSAGE},
    )
    extra = models.JSONField(
        default=dict, blank=True, decoder=StoredJsonDecoder, editable=False
    )  # Imported keys that only export reads.
    revision = models.UUIDField(default=uuid.uuid4, editable=False)  # Renewed when it or one of its steps changes.

    class Meta:
        ordering = ("created_at", "id")

    def __str__(self) -> str:
        return self.name

    def save(self, **options: Any) -> None:
        self.revision = uuid.uuid4()
        if options.get("update_fields"):
            options["update_fields"] = {*options["update_fields"], "revision"}
        super().save(**options)

    def clean(self) -> None:
        if self.subtask_workflow and self.subtask_workflow.workspace_id != self.workspace_id:
            raise ValidationError({"subtask_workflow": SAME_WORKSPACE_MESSAGE})


class WorkflowStep(TimestampedModel):
    """The columns mirror `StepDefinition`, and tests/workflows/test_step_fields.py checks that they agree."""

    class StartPolicy(models.TextChoices):
        REUSE = "reuse", "Continue this agent's conversation"
        NEW = "new", "Start a new conversation"

    class EndPolicy(models.TextChoices):
        PARK = "park", "Keep the conversation for later"
        COMPLETE = "complete", "End the conversation"

    workflow = models.ForeignKey(Workflow, models.CASCADE, related_name="steps")
    name = models.CharField(max_length=MAX_NAME)
    position = models.PositiveIntegerField(default=0, db_index=True)
    color = models.CharField(max_length=MAX_NAME, blank=True)
    prompt = models.TextField(blank=True)
    events = models.JSONField(default=dict, blank=True, decoder=StoredJsonDecoder)
    is_start_step = models.BooleanField(default=False)
    allow_manual_move = models.BooleanField(default=True)
    show_in_command_panel = models.BooleanField(default=False)
    agent_profile = models.ForeignKey(AgentProfile, models.SET_NULL, null=True, blank=True, related_name="+")
    auto_advance_requires_signal = models.BooleanField(default=False)
    cancel_triggers_turn_complete = models.BooleanField(default=False)
    complete_task_on_enter = models.BooleanField(default=False)
    wip_limit = models.PositiveIntegerField(default=0)
    pull_from_step = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="+")
    auto_archive_after_hours = models.PositiveIntegerField(default=0)
    profile_session_start_policy = models.CharField(max_length=10, choices=StartPolicy, default=StartPolicy.REUSE)
    profile_session_end_policy = models.CharField(max_length=10, choices=EndPolicy, default=EndPolicy.PARK)
    session_target = models.JSONField(null=True, blank=True)
    required_checks = models.JSONField(default=list, blank=True)
    max_visits = models.PositiveIntegerField(default=DEFAULT_MAX_VISITS, validators=[MinValueValidator(1)])
    signal_reminders = models.PositiveIntegerField(default=0)
    participants = models.JSONField(default=list, blank=True)
    extra = models.JSONField(default=dict, blank=True, decoder=StoredJsonDecoder, editable=False)

    class Meta:
        ordering = ("position", "created_at", "id")
        verbose_name = "step"

    def __str__(self) -> str:
        return self.name

    def save(self, **options: Any) -> None:
        parse_events(self.events)  # Invalid events would block every task of the workflow.
        with transaction.atomic():
            super().save(**options)
            self._renew_workflow_revision()

    def delete(self, *args: Any, **options: Any) -> tuple[int, dict[str, int]]:
        with transaction.atomic():
            self._renew_workflow_revision()
            return super().delete(*args, **options)

    def _renew_workflow_revision(self) -> None:
        Workflow.objects.filter(id=self.workflow_id).update(revision=uuid.uuid4())

    def clean(self) -> None:
        self.events = self.events or {}
        for name, field in STEP_FIELDS.items():
            if field.is_list:
                setattr(self, name, validate_json_field(name, getattr(self, name) or [], field.build_input_type()))
        if (index := find_duplicate_index(map(Participant.model_validate, self.participants))) is not None:
            raise ValidationError({"participants": DUPLICATE_PARTICIPANT_MESSAGE.format(number=index + 1)})
        self.session_target = validate_json_field("session_target", self.session_target or None, SessionTarget | None)
        try:
            parse_events(self.events)
        except InvalidEventsError as error:
            raise ValidationError({"events": error.message}) from None

    def build_definition(self) -> StepDefinition:
        values = {name: getattr(self, name) for name in STEP_FIELDS}
        values |= {name: tuple(values[name]) for name, field in STEP_FIELDS.items() if field.is_list}
        values["participants"] = tuple(map(Participant.model_validate, self.participants))
        values["events"] = parse_events(self.events)
        values["session_target"] = self.session_target and SessionTarget.model_validate(self.session_target)
        return StepDefinition(id=self.id, **values)


class SavedPrompt(TimestampedModel):
    """Text that a workflow's prompts include as `@name`."""

    workspace = models.ForeignKey(Workspace, models.CASCADE, related_name="saved_prompts")
    name = models.CharField(
        max_length=MAX_NAME,
        validators=[RegexValidator(r"\A\w(?:[\w-]*\w)?\Z", "Use letters, digits, - and _, without the @.")],
    )
    content = models.TextField()

    class Meta:
        ordering = ("name",)
        constraints = [models.UniqueConstraint(fields=["workspace", "name"], name="one_saved_prompt_per_name")]

    def __str__(self) -> str:
        return f"@{self.name}"
