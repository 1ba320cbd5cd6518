import json

_INTEGER_RANGE = range(-(2**63), 2**64)


def _parse_integer(digits: str) -> int | float:
    return number if (number := int(digits)) in _INTEGER_RANGE else float(digits)


class StoredJsonDecoder(json.JSONDecoder):
    """For columns with users' JSON. PostgreSQL returns the float 1e30 as an integer, which is too large to encode."""

    def __init__(self) -> None:
        super().__init__(parse_int=_parse_integer)
