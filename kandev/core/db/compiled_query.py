"""Querysets whose SQL is compiled once per process.

The ORM takes about ten times as long to build a small query as the database takes to run it, and a hand-over between
steps consists of small queries. A decorated function is called once, with a placeholder for each argument, so it cannot
branch on an argument: a placeholder raises `TypeError` if it is tested, compared, iterated or formatted. Annotate each
parameter as `UUID`, `list[UUID]`, `str`, `int` or `datetime`.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cache, partial, wraps
from itertools import repeat
from typing import Any, NamedTuple, NoReturn, cast, get_type_hints
from uuid import UUID

import orjson
from django.core.exceptions import EmptyResultSet
from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.db.models.expressions import Col, Combinable
from django.db.models.query import FlatValuesListIterable, ModelIterable, NamedValuesListIterable, ValuesIterable
from django.db.models.sql import DeleteQuery, Query, UpdateQuery
from django.db.models.utils import create_namedtuple_class

type Converter = Callable[[Any], Any]
type RowBuilder = Callable[[Iterable[Sequence[Any]]], Iterable[Any]]
COLUMNWISE_ROW_COUNT = 20  # A result with at least this many rows is converted column by column.
_FIELD_CLASSES: dict[object, Callable[[], models.Field[Any, Any]]] = {
    UUID: models.UUIDField,
    list[UUID]: models.UUIDField,
    str: models.TextField,
    int: models.BigIntegerField,
    datetime: models.DateTimeField,
}


def compiled_query[*Arguments, Row](
    build_queryset: Callable[[*Arguments], models.QuerySet[Any, Row]],
) -> Callable[[*Arguments], list[Row]]:
    """Decorate a function that returns a queryset. A call returns the rows that the queryset would yield."""
    return _wrap_select(build_queryset, _CompiledSelect)


def compiled_rows[Row: NamedTuple](row_type: type[Row]) -> _RowsDecorator[Row]:
    """Decorate a function that returns a queryset. A call returns one `row_type` instance per row.

    Each field of `row_type` names a model field, a lookup path or an annotation, as in `values_list()`.
    """
    return _RowsDecorator(row_type)


def compiled_write[*Arguments](build_query: Callable[[*Arguments], Query]) -> Callable[[*Arguments], int]:
    """Decorate a function that returns `build_update_query()` or `build_delete_query()`.

    A call returns the number of matched rows.
    """
    get_statement = cache(lambda: _call_with_placeholders(build_query).get_compiler(DEFAULT_DB_ALIAS).as_sql())

    @wraps(build_query)
    def execute_write(*arguments: *Arguments) -> int:
        sql, parameters = get_statement()
        with _execute_sql(sql, parameters, arguments) as cursor:
            return int(cursor.rowcount)

    return execute_write


def build_update_query(queryset: models.QuerySet[Any, Any], **values: Any) -> Query:
    query: Any = queryset.query.chain(UpdateQuery)
    query.add_update_values(values)
    return cast(Query, query)


def build_delete_query(queryset: models.QuerySet[Any, Any]) -> Query:
    """Unlike `QuerySet.delete()`, the query does not cascade and sends no signals."""
    return queryset.query.chain(DeleteQuery)


def fetch_rows[Row](queryset: models.QuerySet[Any, Row]) -> list[Row]:
    """Return `list(queryset)`, with faster value conversion for large results."""
    try:
        return _CompiledSelect(queryset).fetch_rows(())
    except EmptyResultSet:
        return []


class _RowsDecorator[Row: NamedTuple]:
    """A class, because a `Callable` annotation cannot express a decorator that is generic in `Arguments`."""

    def __init__(self, row_type: type[Row]) -> None:
        self.row_type = row_type

    def __call__[*Arguments](
        self, build_queryset: Callable[[*Arguments], models.QuerySet[Any, Any]]
    ) -> Callable[[*Arguments], list[Row]]:
        return _wrap_select(build_queryset, self._compile_queryset)

    def _compile_queryset(self, queryset: models.QuerySet[Any, Any]) -> _CompiledSelect:
        return _CompiledSelect(queryset.values_list(*self.row_type._fields), partial(map, self.row_type._make))


def _wrap_select[*Arguments](
    build_queryset: Callable[[*Arguments], Any], compile_queryset: Callable[[Any], _CompiledSelect]
) -> Callable[[*Arguments], list[Any]]:
    get_select = cache(lambda: compile_queryset(_call_with_placeholders(build_queryset)))

    @wraps(build_queryset)
    def execute_select(*arguments: *Arguments) -> list[Any]:
        return get_select().fetch_rows(arguments)

    return execute_select


def _call_with_placeholders(function: Callable[..., Any]) -> Any:
    annotations = get_type_hints(function)
    annotations.pop("return", None)
    return function(
        *(_Placeholder(name, index, annotation) for index, (name, annotation) in enumerate(annotations.items()))
    )


def _execute_sql(sql: str, parameters: Sequence[Any], arguments: tuple[Any, ...]) -> CursorWrapper:
    connection = connections[DEFAULT_DB_ALIAS]
    values = [
        parameter.get_value(arguments, connection) if type(parameter) is _Parameter else parameter
        for parameter in parameters
    ]
    cursor = connection.cursor()
    cursor.execute(sql, values)
    return cursor


class _CompiledSelect:
    """A queryset's SQL, and the conversion of raw database rows to the rows that the queryset would yield."""

    def __init__(self, queryset: models.QuerySet[Any, Any], build_rows: RowBuilder | None = None) -> None:
        compiler = queryset.query.get_compiler(DEFAULT_DB_ALIAS)
        self.sql, self.parameters = compiler.as_sql()
        columns = [column for column, _, _ in compiler.select]
        self.converters = [
            (index, converter)
            for index, (orm_converters, column) in compiler.get_converters(columns).items()
            if (converter := _get_converter(column, orm_converters, compiler.connection))
        ]
        column_names = [alias or column.target.attname for column, _, alias in compiler.select]
        self.build_rows = build_rows or _get_row_builder(queryset, column_names)

    def fetch_rows(self, arguments: tuple[Any, ...]) -> list[Any]:
        with _execute_sql(self.sql, self.parameters, arguments) as cursor:
            raw_rows = cursor.fetchall()
        if not raw_rows:
            return []
        convert_rows = self._convert_by_row if len(raw_rows) < COLUMNWISE_ROW_COUNT else self._convert_by_column
        return list(self.build_rows(convert_rows(raw_rows) if self.converters else raw_rows))

    def _convert_by_row(self, raw_rows: list[Any]) -> Iterable[Sequence[Any]]:
        for row in map(list, raw_rows):
            for index, converter in self.converters:
                if row[index] is not None:
                    row[index] = converter(row[index])
            yield row

    def _convert_by_column(self, raw_rows: list[Any]) -> Iterable[Sequence[Any]]:
        """Convert each distinct value once: most ids repeat, and most values are null."""
        columns: list[Any] = list(zip(*raw_rows, strict=True))
        for index, converter in self.converters:
            values = columns[index]
            if converter is orjson.loads:  # Rows must not share a mutable list or dict.
                columns[index] = [value and converter(value) for value in values]
            else:
                converted_values = {value: converter(value) for value in set(values) - {None}}
                columns[index] = map(converted_values.get, values)
        return zip(*columns, strict=True)


class _Placeholder(Combinable):
    """The argument that a decorated function receives. Like `F`, it resolves to an expression inside a query.

    It is separate from `_Parameter` because the ORM itself tests and compares resolved expressions.
    """

    def __init__(self, name: str, index: int, annotation: object) -> None:
        self.name, self.index, self.annotation = name, index, annotation

    def resolve_expression(self, *args: Any, **kwargs: Any) -> _Parameter:
        return _Parameter(self.index, self.annotation)

    def _reject_value_access(self, *_: object) -> NoReturn:
        raise TypeError(
            f"Parameter `{self.name}` of a compiled query is a placeholder with no value, so it cannot be tested, "
            "compared, iterated or formatted. Branch in the caller, with one compiled query per branch."
        )

    __bool__ = __eq__ = __ne__ = __iter__ = __str__ = _reject_value_access
    __hash__ = object.__hash__


class _Parameter(models.Expression):
    """A SQL parameter that is bound to the call's argument at `index`."""

    def __init__(self, index: int, annotation: object) -> None:
        super().__init__(output_field=_FIELD_CLASSES[annotation]())
        self.index, self.is_list = index, annotation == list[UUID]

    def as_sql(self, compiler: Any, connection: BaseDatabaseWrapper) -> tuple[str, Any]:
        if not self.is_list:
            return "%s", (self,)
        is_sqlite = connection.vendor == "sqlite"
        return "(SELECT value FROM json_each(%s))" if is_sqlite else "(SELECT unnest(%s::uuid[]))", (self,)

    def get_value(self, arguments: tuple[Any, ...], connection: BaseDatabaseWrapper) -> Any:
        value = arguments[self.index]
        if not self.is_list:
            return self.output_field.get_db_prep_value(value, connection)
        return orjson.dumps(value).decode().replace("-", "") if connection.vendor == "sqlite" else value


def _get_converter(column: Any, orm_converters: list[Any], connection: BaseDatabaseWrapper) -> Converter | None:
    """Return a single fast function for a plain column, and the ORM's chain of converters for any other."""
    if isinstance(column, Col):
        match getattr(column.target, "target_field", column.target):
            case models.JSONField():
                return orjson.loads
            case models.UUIDField():
                return lambda hex_digits: UUID(int=int(hex_digits, 16))
            case models.BooleanField():
                return None  # The SQLite driver converts it by the column's declared type.

    def convert_value(value: Any) -> Any:
        for converter in orm_converters:
            value = converter(value, column, connection)
        return value

    return convert_value


def _get_row_builder(queryset: Any, column_names: list[str]) -> RowBuilder:
    iterable_class = queryset._iterable_class
    if iterable_class is ModelIterable:
        assert not queryset.query.select_related, "select_related() is not supported. Annotate the related columns."
        annotation_names = list(queryset.query.annotation_select)
        return partial(map, partial(_build_instance, queryset.model, column_names, annotation_names))
    if iterable_class is ValuesIterable:
        return lambda rows: map(dict, map(zip, repeat(column_names), rows))
    if iterable_class is FlatValuesListIterable:
        return lambda rows: (row[0] for row in rows)
    is_named = iterable_class is NamedValuesListIterable
    return partial(map, create_namedtuple_class(*column_names)._make if is_named else tuple)


def _build_instance(
    model: type[models.Model], column_names: list[str], annotation_names: list[str], row: Sequence[Any]
) -> models.Model:
    field_count = len(column_names) - len(annotation_names)
    instance = model.from_db(DEFAULT_DB_ALIAS, column_names[:field_count], row[:field_count])
    vars(instance).update(zip(annotation_names, row[field_count:], strict=True))
    return instance
