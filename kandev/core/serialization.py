from collections.abc import Mapping
from typing import Any, cast

import orjson

type Row = Mapping[str, Any]


def encode_json(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_UTC_Z)


def select_fields[Schema](schema: type[Schema], row: Row, **overrides: Any) -> Schema:
    """Return only the keys of the TypedDict `schema`, so that a new column never leaks into a response."""
    return cast(Schema, {name: overrides[name] if name in overrides else row[name] for name in schema.__annotations__})
