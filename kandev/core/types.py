"""Validated text and JSON types for stored values, with their limits."""

from typing import Annotated, Any

import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints

from kandev.core.errors import TooLarge

MAX_NAME = 200
MAX_TITLE = 500
MAX_TEXT = 200_000
MAX_ITEMS = 200  # In a list or a map of settings.
MAX_INTEGER = 2**31 - 1  # Of an integer column on PostgreSQL.
MAX_DATA_BYTES = 64_000
MAX_DATA_DEPTH = 20
MAX_VALUES = 200_000  # In one request or file.
NO_NUL = r"^[^\x00]*$"  # PostgreSQL cannot store that character, and a command line cannot contain it.
_NON_DELIMITER_BYTES = bytes(set(range(256)) - set(b'",[{'))


def limit_json_values(json: bytes) -> bytes:
    """Return `json` unchanged, or raise `TooLarge` if it has more than `MAX_VALUES` values.

    Call it before parsing: pydantic allocates about a kilobyte per invalid value, and `0,` is a value in two bytes.
    """
    if len(json) > MAX_VALUES:
        delimiters = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NON_DELIMITER_BYTES)
        # Outside strings, a delimiter precedes each value. A value and its key have at most four quotes.
        if sum(map(len, delimiters.split(b'"', 4 * MAX_VALUES + 4)[::2])) > MAX_VALUES:
            raise TooLarge(f"The JSON may contain {MAX_VALUES:,} values at most. Send it in smaller parts.")
    return json


def _validate_json_value(value: Any) -> Any:
    level = [value]
    for _ in range(MAX_DATA_DEPTH + 1):
        if any(isinstance(item, str) and "\x00" in item for item in level):
            raise ValueError("Text may not contain the NUL character")
        flattened_dicts = [[*item, *item.values()] for item in level if isinstance(item, dict)]
        level = [item for items in flattened_dicts + level if isinstance(items, list) for item in items]
    if level:
        raise ValueError(f"Data may nest {MAX_DATA_DEPTH} levels at most")
    try:
        encoded = orjson.dumps(value)
    except TypeError as error:
        raise ValueError(f"Data must be plain JSON ({error})") from None
    if len(encoded) > MAX_DATA_BYTES:
        raise ValueError(f"Data may take {MAX_DATA_BYTES:,} bytes at most")
    return orjson.loads(encoded)


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME, pattern=NO_NUL)]
Title = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TITLE, pattern=NO_NUL)]
ShortText = Annotated[str, StringConstraints(max_length=MAX_NAME, pattern=NO_NUL)]
Text = Annotated[str, StringConstraints(max_length=MAX_TEXT, pattern=NO_NUL)]
NonBlankText = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT, pattern=NO_NUL)
]
JsonValue = Annotated[Any, AfterValidator(_validate_json_value)]
JsonObject = Annotated[dict[str, Any], AfterValidator(_validate_json_value)]


class RequestModel(BaseModel):
    """Base class of request bodies. An unknown field is an error, so a misspelled one never yields a default."""

    model_config = ConfigDict(extra="forbid", defer_build=True)
