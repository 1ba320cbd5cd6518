"""Load and save model instances with cached SQL. `compiled_query` does the same for querysets."""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import repeat
from typing import Any, Self

from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections, models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.base import ModelState

# The attribute name, the Python type that needs no conversion, and the field that converts any other type.
type Column = tuple[str, type | None, models.Field[Any, Any]]
_NATIVE_TYPES = {models.CharField: str, models.TextField: str, models.BooleanField: bool, models.IntegerField: int}


class CompiledModel(models.Model):
    """A model that is loaded and saved on every hand-over between steps.

    Loading sends no `pre_init` or `post_init`. Saving skips `Field.pre_save`, so `auto_now` fields do not work.
    """

    class Meta:
        abstract = True

    @classmethod
    def from_db(
        cls, db: str | None, field_names: Collection[str], values: Collection[Any], *, fetch_mode: Any = None
    ) -> Self:
        row, state = cls.__new__(cls), ModelState()
        state.adding, state.db = False, db
        if fetch_mode is not None:
            state.fetch_mode = fetch_mode
        vars(row).update(zip(field_names, values, strict=True), _state=state)
        return row

    def _save_table(
        self, raw: bool, cls: Any, force_insert: Any, force_update: bool, using: str, update_fields: Any
    ) -> bool:
        values = map(vars(self).get, update_fields) if update_fields else vars(self).values()
        if not any(map(hasattr, values, repeat("resolve_expression"))):
            if update_fields:
                _update_row(self, update_fields)
                return True
            if force_insert and not (self._meta.auto_field and self.pk):
                insert_row(self)
                return False
        return super()._save_table(raw, cls, force_insert, force_update, using, update_fields)  # type: ignore[misc, no-any-return]


def insert_row(row: models.Model) -> None:
    connection = connections[DEFAULT_DB_ALIAS]
    sql, columns = _compile_insert(type(row))
    auto_field, is_sqlite = row._meta.auto_field, connection.vendor == "sqlite"
    if auto_field and not is_sqlite:
        sql += f' RETURNING "{auto_field.column}"'
    with connection.cursor() as cursor:
        cursor.execute(sql, _get_database_values(row, columns, connection))
        if auto_field:
            row.pk = cursor.lastrowid if is_sqlite else cursor.fetchone()[0]


def insert_rows(rows: Sequence[models.Model], *, else_update: Sequence[str] = ()) -> None:
    """Insert `rows` of one model in order, without setting their auto-increment ids.

    If a row's id already exists, update its columns named in `else_update` instead.
    """
    connection = connections[DEFAULT_DB_ALIAS]
    sql, columns = _compile_insert(type(rows[0]))
    if else_update:
        sql += " ON CONFLICT (id) DO UPDATE SET " + ", ".join(f'"{name}" = EXCLUDED."{name}"' for name in else_update)
    with connection.cursor() as cursor:
        cursor.executemany(sql, [_get_database_values(row, columns, connection) for row in rows])


def _update_row(row: models.Model, field_names: frozenset[str]) -> None:
    connection = connections[DEFAULT_DB_ALIAS]
    sql, columns = _compile_update(type(row), field_names)
    with connection.cursor() as cursor:
        cursor.execute(sql, _get_database_values(row, columns, connection))
        if not cursor.rowcount:
            raise DatabaseError(f"The {row._meta.verbose_name} {row.pk} has been deleted, so it cannot be saved.")


@cache
def _compile_insert(model: type[models.Model]) -> tuple[str, list[Column]]:
    fields = [field for field in model._meta.concrete_fields if field is not model._meta.auto_field]
    column_names, placeholders = ", ".join(f'"{field.column}"' for field in fields), ", ".join(["%s"] * len(fields))
    sql = f'INSERT INTO "{model._meta.db_table}" ({column_names}) VALUES ({placeholders})'
    return sql, list(map(_describe_column, fields))


@cache
def _compile_update(model: type[models.Model], field_names: frozenset[str]) -> tuple[str, list[Column]]:
    fields = [field for field in model._meta.concrete_fields if {field.name, field.attname} & field_names]
    assignments, primary_key = ", ".join(f'"{field.column}" = %s' for field in fields), model._meta.pk
    sql = f'UPDATE "{model._meta.db_table}" SET {assignments} WHERE "{primary_key.column}" = %s'
    return sql, list(map(_describe_column, [*fields, primary_key]))


def _describe_column(field: models.Field[Any, Any]) -> Column:
    native_types = (native_type for field_class, native_type in _NATIVE_TYPES.items() if isinstance(field, field_class))
    return field.attname, next(native_types, None), field


def _get_database_values(row: models.Model, columns: list[Column], connection: BaseDatabaseWrapper) -> list[Any]:
    values = []
    for name, native_type, field in columns:
        value = getattr(row, name)
        is_native = value is None or type(value) is native_type
        values.append(value if is_native else field.get_db_prep_save(value, connection))
    return values
