"""The fields of `StepDefinition`, in the forms that the request, response and file schemas are built from."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from types import GenericAlias
from typing import Annotated, Any, get_args, get_origin

from pydantic import Field

from kandev.core.types import MAX_ITEMS
from workflows.engine.definitions import StepDefinition


@dataclass(frozen=True)
class StepField:
    annotation: Any  # Includes the constraints.
    default: Any  # `...`, which is pydantic's marker for a required field, if it has no default value.
    description: str | None

    @property
    def is_list(self) -> bool:
        """Whether the field is a tuple in the engine, and a list in JSON."""
        return get_origin(self.annotation) is tuple

    @property
    def output_type(self) -> Any:
        """The JSON type, without constraints."""
        if self.is_list:
            return GenericAlias(list, _strip_constraints(get_args(self.annotation)[0]))
        return _strip_constraints(self.annotation)

    def build_input_type(self) -> Any:
        """Return the JSON type with its constraints, which are the same in every interface."""
        if self.is_list:
            return Annotated[GenericAlias(list, get_args(self.annotation)[0]), Field(max_length=MAX_ITEMS)]
        return self.annotation


def _strip_constraints(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def _get_json_default(default: Any) -> Any:
    if default is MISSING:
        return ...
    return list(default) if isinstance(default, tuple) else default


STEP_FIELDS: Mapping[str, StepField] = {
    field.name: StepField(field.type, _get_json_default(field.default), field.doc)
    for field in fields(StepDefinition)
    if field.name != "id"
}
