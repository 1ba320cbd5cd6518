"""A model that knows which of its fields differ from the stored row."""

import pickle
from collections.abc import Collection
from functools import cache
from typing import Any, Self

from django.db import models

from kandev.core.db.model_writer import CompiledModel

_JSON_CONTAINERS = (dict, list)
_NOT_LOADED = object()


def is_different(first: object, second: object) -> bool:
    """Like `!=`, but JSON's `1` and `true` differ."""
    return first != second or (isinstance(first, _JSON_CONTAINERS) and bool(first) and repr(first) != repr(second))


def copy_value(value: Any) -> Any:
    if not isinstance(value, _JSON_CONTAINERS):
        return value
    return pickle.loads(pickle.dumps(value)) if value else value.copy()  # A tenth of the time of `deepcopy`.


@cache
def _get_attribute_names(model: type[models.Model], field_type: type = models.Field) -> frozenset[str]:
    return frozenset(field.attname for field in model._meta.fields if isinstance(field, field_type))


class ChangeTrackingModel(CompiledModel):
    _stored_values: dict[str, Any]

    class Meta:
        abstract = True

    @classmethod
    def from_db(
        cls, db: str | None, field_names: Collection[str], values: Collection[Any], *, fetch_mode: Any = None
    ) -> Self:
        row = super().from_db(db, field_names, values, fetch_mode=fetch_mode)
        row.mark_stored()
        return row

    def refresh_from_db(self, using: str | None = None, fields: Any = None, from_queryset: Any = None) -> None:
        super().refresh_from_db(using, fields, from_queryset)
        self.mark_stored(fields and self.resolve_attribute_names(fields))

    def resolve_attribute_names(self, field_names: Collection[str]) -> set[str]:
        return {self._meta.get_field(name).attname for name in field_names}  # type: ignore[union-attr]

    def mark_stored(self, names: Collection[str] | None = None) -> None:
        """Take the current values of the attributes `names`, or of all, as the stored ones."""
        values, model = vars(self), type(self)
        stored_values = {name: values[name] for name in names or _get_attribute_names(model) if name in values}
        for name in _get_attribute_names(model, models.JSONField) & stored_values.keys():
            stored_values[name] = copy_value(stored_values[name])
        values.setdefault("_stored_values", {}).update(stored_values)

    def get_changed_names(self) -> set[str]:
        values, stored_values = vars(self), vars(self).get("_stored_values", {})
        reassigned = {name for name, value in values.items() if stored_values.get(name, _NOT_LOADED) is not value}
        candidates = (reassigned & _get_attribute_names(type(self))) - {"id"}
        return {name for name in candidates if is_different(stored_values.get(name, _NOT_LOADED), values[name])}
