import uuid
from typing import Any

import pydantic
from django.core.exceptions import ValidationError
from django.db import models

from kandev.core.errors import ValidationFailed


class TimestampedModel(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        abstract = True


def validate_record(row: models.Model) -> None:
    """Run Django's model validation. Raise ValidationFailed, in which a foreign key is named `<name>_id`."""
    try:
        row.clean_fields()
        row.clean()
        row.validate_constraints()
    except ValidationError as error:
        column_names = {field.name: field.attname for field in row._meta.fields}
        fields = {column_names.get(name, name): " ".join(messages) for name, messages in error.message_dict.items()}
        message = " ".join(f"{name}: {text}" for name, text in fields.items())
        raise ValidationFailed(message, fields=fields) from None


def validate_json_field(name: str, value: object, annotation: Any) -> Any:
    """Validate `value` against the type `annotation` and return it normalized. For use in a model's `clean`."""
    adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(annotation)
    try:
        return adapter.dump_python(adapter.validate_python(value), mode="json", exclude_none=True)
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        field_path = "".join(f"{part}: " for part in detail["loc"])
        raise ValidationError({name: f"{field_path}{detail['msg']}."}) from None
