"""The lines of one changed file, a page at a time. The first page is read without the rest of the patch."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from itertools import islice
from typing import Literal, NamedTuple

from kandev.core.errors import NotFound
from tasks.git.commands import start_git
from tasks.git.comparisons import Comparison
from tasks.git.file_changes import DIFF_OPTIONS, SUBMODULE_MODE, FileChange
from tasks.git.process import OutputTooLongError, finish_git, require_success

PREFIX_BYTES = 128 * 2**10
MAX_FILE_BYTES = 32 * 2**20
MAX_LINE_LENGTH = 5000
_BINARY_PROBE_BYTES = 8000  # As in git.
_MINIFIED_LINE_LENGTH = 200  # The mean.
# A page continues to the end of a run of changed lines if that is near, so that both its sides are on one page.
_PAGE = re.compile(rb"(?:.*\n){1,200}(?:[-+].*\n){0,200}(?:\\.*\n)?")
_HUNK_HEADER = re.compile(rb"^@@ -(\d+)\S* \+(\d+)\S* @@.*", re.MULTILINE)
type RowKind = Literal["hunk", "added", "removed", "context", "note"]
_KINDS: dict[bytes, RowKind] = {b"+": "added", b"-": "removed", b"\\": "note"}


class Row(NamedTuple):
    """The numbers are those of the next line on each side. `hidden_count` unchanged lines precede a `hunk`."""

    kind: RowKind
    old_line: int
    new_line: int
    text: str
    hidden_count: int = 0


class PageExtent(NamedTuple):
    """The numbers are the lowest that the page or its hidden lines can have."""

    old_line: int
    new_line: int
    row_count: int
    start: int
    end: int


@dataclass(frozen=True)
class PatchPage:
    rows: list[Row]
    extents: tuple[PageExtent, ...] | None = ()  # Of all pages. None if only the first has been read.
    sources: tuple[str, str] | None = None  # Both whole versions if they are small, as context for highlighting.
    is_binary: bool = False
    is_minified: bool = False
    is_truncated: bool = False


def read_output(comparison: Comparison, arguments: tuple[str, ...], max_bytes: int) -> bytes:
    """The result is longer than `max_bytes` if git was stopped before the end."""
    process = start_git(comparison.directory, *arguments, **comparison.variables)
    try:
        result = finish_git(process, arguments, max_bytes=max_bytes)
    except OutputTooLongError as error:
        return error.stdout
    require_success(result)
    return os.fsencode(result.stdout)


def read_blob(comparison: Comparison, object_id: str, max_bytes: int) -> bytes:
    return read_output(comparison, ("cat-file", "blob", object_id), max_bytes)


@lru_cache(64)
def _read_prefix(comparison: Comparison, mode: str, object_id: str) -> bytes:
    if mode == SUBMODULE_MODE:
        return f"Subproject commit {object_id}\n".encode()
    return read_blob(comparison, object_id, PREFIX_BYTES) if object_id else b""


@lru_cache(2)
def _read_large_blob(comparison: Comparison, object_id: str) -> bytes:
    return read_blob(comparison, object_id, MAX_FILE_BYTES)


def _read_content(comparison: Comparison, mode: str, object_id: str, max_bytes: int) -> bytes:
    prefix = _read_prefix(comparison, mode, object_id)
    return _read_large_blob(comparison, object_id) if max_bytes > PREFIX_BYTES < len(prefix) else prefix


def _prefix_lines(content: bytes, marker: bytes) -> bytes:
    if not content:
        return b""
    lines = marker + content.removesuffix(b"\n").replace(b"\n", b"\n" + marker) + b"\n"
    return lines if content.endswith(b"\n") else lines + b"\\ No newline at end of file\n"


def _has_two_blobs(change: FileChange) -> bool:
    return not {change.old_mode, change.new_mode} & {"", SUBMODULE_MODE}


def _read_patch(
    comparison: Comparison, change: FileChange, max_bytes: int
) -> tuple[bytes, tuple[PageExtent, ...], bool]:
    """Return the hunks, their pages, and whether they are truncated.

    Objects are compared, not paths: a pathspec also matches a directory that has replaced the file.
    """
    if _has_two_blobs(change):
        options = (*DIFF_OPTIONS, "--text", "--unified=3")
        output = read_output(comparison, ("diff", *options, change.old_object, change.new_object, "--"), max_bytes)
        header = _HUNK_HEADER.search(output)
        patch, is_truncated = output[header.start() :] if header else b"", len(output) > max_bytes
    else:
        old = _read_content(comparison, change.old_mode, change.old_object, max_bytes)
        new = _read_content(comparison, change.new_mode, change.new_object, max_bytes)
        patch, is_truncated = _prefix_lines(old, b"-") + _prefix_lines(new, b"+"), max(len(old), len(new)) > max_bytes
    if is_truncated:
        patch = patch[: patch.rfind(b"\n", 0, max_bytes) + 1]
    return patch, _paginate_patch(patch), is_truncated


_read_patch_prefix, _read_whole_patch = lru_cache(64)(_read_patch), lru_cache(2)(_read_patch)


def _paginate_patch(patch: bytes) -> tuple[PageExtent, ...]:
    extents, old_line, new_line = [], 1, 1
    for page in _PAGE.finditer(patch):
        lines = b"\n" + page[0]
        extents.append(PageExtent(old_line, new_line, lines.count(b"\n") - 1, *page.span()))
        if header := _HUNK_HEADER.match(lines, lines.rfind(b"\n@@ ") + 1):
            (old_line, new_line), lines = _parse_hunk_start(header), lines[header.end() :]
        line_count = lines.count(b"\n") - 1 - lines.count(b"\n\\")
        old_line += line_count - lines.count(b"\n+")
        new_line += line_count - lines.count(b"\n-")
    return tuple(extents)


def _parse_hunk_start(header: re.Match[bytes]) -> tuple[int, int]:
    """The start of an empty side is 0."""
    return int(header[1]) or 1, int(header[2]) or 1


def _decode_line(line: bytes) -> str:
    text = line.decode(errors="replace")
    if (omitted_count := len(text) - MAX_LINE_LENGTH) > 0:
        return f"{text[:MAX_LINE_LENGTH]} … [{omitted_count:,} more characters]"
    return text


def _parse_rows(patch: bytes, extent: PageExtent) -> tuple[list[Row], int, int]:
    """Also return the next line numbers."""
    rows, old_line, new_line = [], extent.old_line, extent.new_line
    for line in patch[extent.start : extent.end].split(b"\n")[:-1]:
        if header := _HUNK_HEADER.match(line):
            previous_line, (old_line, new_line) = new_line, _parse_hunk_start(header)
            rows.append(Row("hunk", old_line, new_line, _decode_line(line), new_line - previous_line))
            continue
        kind = _KINDS.get(line[:1], "context")
        rows.append(Row(kind, old_line, new_line, _decode_line(line[1:])))
        old_line += kind in ("removed", "context")
        new_line += kind in ("added", "context")
    return rows, old_line, new_line


def read_patch_page(comparison: Comparison, change: FileChange, page_index: int) -> PatchPage:
    if change.old_object == change.new_object:
        return PatchPage([])
    old = _read_prefix(comparison, change.old_mode, change.old_object)
    new = _read_prefix(comparison, change.new_mode, change.new_object)
    if b"\0" in old[:_BINARY_PROBE_BYTES] + new[:_BINARY_PROBE_BYTES]:
        return PatchPage([], is_binary=True)
    patch, extents, is_truncated = _read_patch_prefix(comparison, change, PREFIX_BYTES)
    is_partial = is_truncated and page_index == 0 and len(extents) > 1
    if is_truncated and not is_partial:
        patch, extents, is_truncated = _read_whole_patch(comparison, change, MAX_FILE_BYTES)
    if not extents:
        return PatchPage([], is_truncated=is_truncated)
    if page_index >= len(extents):
        raise NotFound(f"The diff of this file has no page {page_index}.")
    rows, old_line, new_line = _parse_rows(patch, extents[page_index])
    is_last_page = page_index == len(extents) - 1
    if is_last_page and not is_truncated and _has_two_blobs(change):
        content = _read_content(comparison, change.new_mode, change.new_object, MAX_FILE_BYTES)
        if (hidden_count := content.count(b"\n") + (content[-1:] not in b"\n") + 1 - new_line) > 0:
            rows.append(Row("hunk", old_line + hidden_count, new_line + hidden_count, "", hidden_count))
    has_sources = page_index == 0 and max(len(old), len(new)) <= PREFIX_BYTES
    return PatchPage(
        rows,
        None if is_partial else extents,
        (old.decode(errors="replace"), new.decode(errors="replace")) if has_sources else None,
        is_minified=change.path.endswith((".js", ".mjs", ".css"))
        and len(new) > _MINIFIED_LINE_LENGTH * (new.count(b"\n") + 1),
        is_truncated=is_truncated and is_last_page,
    )


def read_new_lines(comparison: Comparison, change: FileChange, first_line: int, line_count: int) -> list[str]:
    content = _read_content(comparison, change.new_mode, change.new_object, MAX_FILE_BYTES)
    lines = islice(BytesIO(content), first_line - 1, first_line - 1 + line_count)
    return [_decode_line(line.removesuffix(b"\n")) for line in lines]
