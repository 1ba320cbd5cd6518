"""Caching a result until one of the files that it was derived from changes."""

import os
from collections.abc import Callable, Hashable, Iterable
from functools import wraps

type _Signature = tuple[int, int, int] | None


def _read_signature(path: str) -> _Signature:
    try:
        metadata = os.stat(path)  # noqa: PTH116  (Each git command of a task pays for these.)
    except OSError:
        return None
    return metadata.st_ino, metadata.st_mtime_ns, metadata.st_size


def cache_until_changed[Key: Hashable, Value](
    function: Callable[[Key], tuple[Value, Iterable[str | os.PathLike[str]]]],
) -> Callable[[Key], Value]:
    """`function` returns its result and the files and directories that it has read."""
    entries: dict[Key, tuple[Value, dict[str, _Signature]]] = {}

    @wraps(function)
    def get_value(key: Key) -> Value:
        entry = entries.get(key)
        if not entry or any(_read_signature(path) != signature for path, signature in entry[1].items()):
            value, paths = function(key)
            entry = entries[key] = value, {str(path): _read_signature(str(path)) for path in paths}
        return entry[0]

    return get_value
