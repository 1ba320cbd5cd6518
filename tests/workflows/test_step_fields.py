"""`StepDefinition` declares a step's fields. The Django model and the editor's labels must agree with it."""

from typing import Literal, get_args, get_origin
from uuid import UUID

import pytest
from django.core.exceptions import ValidationError
from django.db import models
from pydantic import TypeAdapter

from kandev.core.types import MAX_INTEGER, MAX_ITEMS
from workflows.admin.labels import STEP_FIELD_LABELS
from workflows.admin.step_forms import StepForm
from workflows.models import WorkflowStep
from workflows.schemas import requests, responses
from workflows.serialization.document import FileStep
from workflows.step_fields import STEP_FIELDS

COLUMNS = {field.attname: field for field in WorkflowStep._meta.concrete_fields}
COLUMN_CLASSES = {
    bool: models.BooleanField,
    int: models.PositiveIntegerField,
    str: models.CharField | models.TextField,
    UUID | None: models.ForeignKey,
}


def list_fields(predicate):
    return [name for name, field in STEP_FIELDS.items() if predicate(field)]


def get_json_schema(name):
    return TypeAdapter(STEP_FIELDS[name].annotation).json_schema()


def test_model_has_one_column_for_each_step_field():
    assert COLUMNS.keys() - {"id", "created_at", "updated_at", "workflow_id", "extra"} == STEP_FIELDS.keys()


@pytest.mark.parametrize("name", STEP_FIELDS)
def test_column_has_the_declared_type_choices_and_nullability(name):
    output_type, column = STEP_FIELDS[name].output_type, COLUMNS[name]
    is_literal = get_origin(output_type) is Literal
    assert isinstance(column, COLUMN_CLASSES.get(str if is_literal else output_type, models.JSONField))
    assert tuple(value for value, _ in column.choices or ()) == (get_args(output_type) if is_literal else ())
    assert column.null == (type(None) in get_args(output_type))


@pytest.mark.parametrize("name", list_fields(lambda field: field.default is not ...))
def test_column_has_the_declared_default(name):
    assert getattr(WorkflowStep(), name) == STEP_FIELDS[name].default


@pytest.mark.parametrize("name", list_fields(lambda field: field.output_type is int))
def test_integer_column_has_the_declared_minimum(name):
    minimum = get_json_schema(name)["minimum"]
    COLUMNS[name].run_validators(minimum)
    with pytest.raises(ValidationError):
        COLUMNS[name].run_validators(minimum - 1)


@pytest.mark.parametrize("name", list_fields(lambda field: field.output_type is str))
def test_text_column_is_unbounded_or_has_the_declared_maximum_length(name):
    assert COLUMNS[name].max_length in (None, get_json_schema(name)["maxLength"])


def test_request_response_and_file_schemas_have_every_step_field():
    assert requests.StepPatch.model_fields.keys() == STEP_FIELDS.keys()
    assert responses.Step.__annotations__.keys() >= STEP_FIELDS.keys()
    assert FileStep.model_fields.keys() ^ STEP_FIELDS.keys() == {
        *("agent_profile", "agent_profile_id"),
        *("pull_from_step_position", "pull_from_step_id"),
    }


@pytest.mark.parametrize("name", list_fields(lambda field: field.output_type is int or field.is_list))
def test_file_and_request_have_the_same_limit(name):
    is_list = STEP_FIELDS[name].is_list
    for schema, identity in ((FileStep, {"username": "ann"}), (requests.NewStep, {"user_id": 1})):
        item = {"role": "reviewer", **identity} if name == "participants" else "tests"
        required = {"name": "A", "workflow_id": UUID(int=1)}
        schema(**required, **{name: [item] * MAX_ITEMS if is_list else MAX_INTEGER})
        with pytest.raises(ValueError, match=name):
            schema(**required, **{name: [item] * (MAX_ITEMS + 1) if is_list else MAX_INTEGER + 1})


def test_every_editor_field_has_a_label():
    assert StepForm.base_fields.keys() - {"events", "participants", "delete"} == STEP_FIELD_LABELS.keys()
