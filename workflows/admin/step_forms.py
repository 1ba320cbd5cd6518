"""The step editor's forms: one for each step, in the submitted order."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from django import forms
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator
from django.forms import BoundField
from django.http import QueryDict

from kandev.core.errors import ApplicationError, Conflict, ValidationFailed
from kandev.core.types import MAX_INTEGER
from workflows import profile_matching
from workflows.admin.fields import LineListField, MultilineTextField
from workflows.admin.labels import COLORS, STEP_FIELD_LABELS, format_events_error
from workflows.engine.actions import InvalidEventsError, parse_events
from workflows.engine.definitions import MAX_STEPS
from workflows.models import AgentProfile, Workflow, WorkflowStep
from workflows.services import records
from workflows.services.steps import reorder_steps
from workflows.step_fields import STEP_FIELDS

# editor.js replaces this prefix with a new UUID, so that unsaved steps can reference each other.
NEW_STEP_PREFIX = "__new__"
# The step fields that are edited through a custom select, by the name of that form field.
_SELECT_FIELDS = {"pull_from": "pull_from_step_id", "resumed_session": "session_target"}
# The other step fields, which Django builds from the model. The order of the forms sets `position`.
_NON_MODEL_FIELDS = ("position", *_SELECT_FIELDS.values())
_MODEL_FIELDS = [name.removesuffix("_id") for name in STEP_FIELDS if name not in _NON_MODEL_FIELDS]


class StepForm(forms.ModelForm[WorkflowStep]):
    prompt = MultilineTextField(required=False, widget=forms.Textarea({"rows": 7}))
    required_checks = LineListField(widget=forms.Textarea({"rows": 2}))
    color = forms.ChoiceField(required=False)
    pull_from = forms.TypedChoiceField(required=False, coerce=UUID, empty_value=None)
    resumed_session = forms.ChoiceField(required=False)
    delete = forms.BooleanField(required=False)

    class Meta:
        model = WorkflowStep
        fields = _MODEL_FIELDS
        widgets = {"events": forms.HiddenInput, "participants": forms.HiddenInput}

    def __init__(
        self,
        data: QueryDict | None,
        step: WorkflowStep,
        prefix: str,
        step_ids: Collection[str],
        profile_choices: Sequence[tuple[UUID, str]],
    ) -> None:
        target = step.session_target or {}
        initial = {
            "pull_from": str(step.pull_from_step_id or ""),
            "resumed_session": target.get("step_id") or target.get("kind"),
        }
        super().__init__(data, instance=step, prefix=prefix, initial=initial, use_required_attribute=False)
        fields: Any = self.fields
        for name, (label, help_text) in STEP_FIELD_LABELS.items():
            fields[name].label, fields[name].help_text = label, help_text
            if isinstance(fields[name], forms.IntegerField):  # SQLite accepts integers that the schema does not.
                fields[name].validators.append(MaxValueValidator(MAX_INTEGER))
        fields["events"].show_hidden_initial = fields["participants"].show_hidden_initial = False
        fields["color"].choices = {step.color: step.color, **COLORS}
        for name, fixed_choices in (("pull_from", []), ("resumed_session", [("initial", "The task's first")])):
            # editor.js adds the other steps as options. Rendering them here would make the page size quadratic.
            selected_id = self[name].value()
            fields[name].choices = [
                ("", "No step"),
                *fixed_choices,
                *([(selected_id, "")] if selected_id in step_ids else []),
            ]
        fields["agent_profile"].choices = [
            ("", build_empty_profile_label(step, "The workflow's agent")),
            *profile_choices,
        ]

    @property
    def field_groups(self) -> dict[str, list[BoundField]]:
        names = list(STEP_FIELD_LABELS)
        first_advanced_index = names.index("required_checks")
        return {
            "main": [self[name] for name in names[:first_advanced_index]],
            "advanced": [self[name] for name in names[first_advanced_index:]],
        }

    def clean_events(self) -> Any:
        try:
            parse_events(self.cleaned_data["events"] or {})
        except InvalidEventsError as error:
            raise ValidationError(format_events_error(error)) from None
        return self.cleaned_data["events"]

    def clean_participants(self) -> Any:
        participants = self.cleaned_data["participants"] or []
        for number, participant in enumerate(participants if isinstance(participants, list) else (), 1):
            if isinstance(participant, dict) and not participant.keys() & {"agent_profile_id", "user_id"}:
                raise ValidationError(f"Participant {number}: Choose an agent or a member.")
        return participants

    def get_changed_values(self) -> dict[str, Any]:
        """Return only the edited fields, so that a value that the form cannot represent exactly is preserved."""
        cleaned, step = self.cleaned_data, self.instance
        values = {name: getattr(step, name) for name in self.Meta.fields}
        values["pull_from_step_id"] = cleaned["pull_from"]
        targets = {"": None, "initial": {"kind": "initial"}}
        step_target = {"kind": "step", "step_id": cleaned["resumed_session"]}
        values["session_target"] = targets.get(cleaned["resumed_session"], step_target)
        changed_names = {_SELECT_FIELDS.get(name, name) for name in self.changed_data}
        return {name: value for name, value in values.items() if name in changed_names}

    def _post_clean(self) -> None:
        super()._post_clean()  # type: ignore[misc]
        if self.cleaned_data.get("delete"):
            self.errors.clear()


def build_empty_profile_label(row: Workflow | WorkflowStep, fallback: str) -> str:
    spec = row.extra.get("agent_profile")
    return f"{fallback} (the imported file specifies {profile_matching.format_spec(spec)})" if spec else fallback


class StepFormSet:
    def __init__(self, workflow: Workflow, data: QueryDict | None) -> None:
        self.workflow = workflow
        stored_steps = {str(step.id): step for step in WorkflowStep.objects.filter(workflow_id=workflow.id)}
        prefixes = (
            list(stored_steps)
            if data is None
            else list(dict.fromkeys(filter(_is_canonical_uuid, data.getlist("step"))))
        )
        self.exceeds_form_limit = len(prefixes) > 2 * MAX_STEPS
        prefixes = [] if self.exceeds_form_limit else prefixes
        step_ids, profile_choices = set(prefixes), list(AgentProfile.objects.values_list("id", "name"))
        self.forms = [
            StepForm(data, stored_steps.get(prefix) or WorkflowStep(id=UUID(prefix)), prefix, step_ids, profile_choices)
            for prefix in prefixes
        ]
        self.empty_form = StepForm(None, WorkflowStep(), NEW_STEP_PREFIX, step_ids, profile_choices)

    def is_valid(self) -> bool:
        return not self.exceeds_form_limit and not any(form.errors for form in self.forms)

    def save(self) -> None:
        """Every write validates the references between steps, so create steps first and delete them last."""
        rows = self.workflow.steps.in_bulk()
        remaining_forms = {form.instance.id: form for form in self.forms if not form.cleaned_data["delete"]}
        deleted_steps = [
            rows[form.instance.id] for form in self.forms if form.instance.id in rows.keys() - remaining_forms.keys()
        ]
        changes = {step_id: form.get_changed_values() for step_id, form in remaining_forms.items()}
        if WorkflowStep.objects.filter(id__in=remaining_forms.keys() - rows.keys()).exists():
            raise Conflict("This page was saved already. Open the workflow from the list.")
        for step in deleted_steps:
            records.save_record(step, {"events": {}, "participants": [], **dict.fromkeys(_SELECT_FIELDS.values())})
        for step_id, form in remaining_forms.items():
            if step_id not in rows:
                new_step = WorkflowStep(id=step_id, workflow=self.workflow)
                rows[step_id] = records.save_record(new_step, {"name": form.instance.name})
            elif "pull_from_step_id" in changes[step_id]:
                # Clear it first: reversing a pull between two steps would otherwise form a temporary cycle.
                WorkflowStep.objects.filter(id=step_id).update(pull_from_step=None)
        for step_id, values in changes.items():
            if values:
                step = WorkflowStep.objects.get(id=step_id)
                with _prefix_errors(remaining_forms[step_id].instance):
                    records.save_record(step, values)
        records.delete_records(deleted_steps)
        ordered_ids = [
            *remaining_forms,
            *self.workflow.steps.exclude(id__in=remaining_forms).values_list("id", flat=True),
        ]
        if ordered_ids != list(self.workflow.steps.values_list("id", flat=True)):
            reorder_steps(self.workflow, ordered_ids)


@contextmanager
def _prefix_errors(step: WorkflowStep) -> Iterator[None]:
    try:
        yield
    except ApplicationError as error:
        raise ValidationFailed(f'The step "{step.name}" cannot be saved: {error.message}') from None


def _is_canonical_uuid(text: str) -> bool:
    try:
        return str(UUID(text)) == text
    except ValueError:
        return False
