"""Finding commented lines in a later version of their text.

This compares text, not git objects: uncommitted files have no stored blob, and a plan has none at all.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from kandev.core.text import sanitize_text

CONTEXT_LINE_COUNT = 3
MAX_EXCERPT_LINES = 100
MAX_LINE_LENGTH = 500


@dataclass(frozen=True, kw_only=True)
class Excerpt:
    """Some lines of a text, and what distinguishes them from identical lines elsewhere in it."""

    lines: list[str]
    before: list[str]  # The nearest line is first.
    after: list[str]
    occurrence_count: int = 1
    occurrence_index: int = 0
    other_score: int = -1  # The highest `_score_context` of another occurrence.


def split_lines(text: str) -> list[str]:
    """Number the lines as git does, which ends one only at a line feed."""
    lines = sanitize_text(text).removesuffix("\n").split("\n") if text else []
    return [line.removesuffix("\r")[:MAX_LINE_LENGTH] for line in lines]


def create_excerpt(text_lines: Sequence[str], line: int, line_end: int) -> Excerpt:
    """`line` and `line_end` start at 1, and are inclusive."""
    start, stop = line - 1, min(line_end, line - 1 + MAX_EXCERPT_LINES)
    excerpt = Excerpt(
        lines=list(text_lines[start:stop]),
        before=list(text_lines[max(0, start - CONTEXT_LINE_COUNT) : start])[::-1],
        after=list(text_lines[stop : stop + CONTEXT_LINE_COUNT]),
    )
    starts = _list_occurrences(text_lines, excerpt)
    other_scores = (_score_context(text_lines, excerpt, other) for other in starts if other != start)
    return Excerpt(
        lines=excerpt.lines,
        before=excerpt.before,
        after=excerpt.after,
        occurrence_count=len(starts),
        occurrence_index=starts.index(start),
        other_score=max(other_scores, default=-1),
    )


def find_excerpt(text_lines: Sequence[str], excerpt: Excerpt, original_line: int) -> int | None:
    """The number of the excerpt's first line in `text_lines`; None if its lines were changed or removed."""
    scores = {start: _score_context(text_lines, excerpt, start) for start in _list_occurrences(text_lines, excerpt)}
    if not scores:
        return None
    best_start = max(scores, key=lambda start: (scores[start], -abs(start + 1 - original_line)))
    if scores[best_start] > excerpt.other_score:
        return best_start + 1
    return list(scores)[excerpt.occurrence_index] + 1 if len(scores) == excerpt.occurrence_count else None


def find_excerpt_in_other_file(text_lines: Sequence[str], excerpt: Excerpt, original_line: int) -> int | None:
    """Like `find_excerpt`, but some context must match too, because the file may be unrelated."""
    line = find_excerpt(text_lines, excerpt, original_line)
    has_context = any(map(str.strip, (*excerpt.before, *excerpt.after)))
    return line if line and (not has_context or _score_context(text_lines, excerpt, line - 1)) else None


def _list_occurrences(text_lines: Sequence[str], excerpt: Excerpt) -> list[int]:
    first_line, count = excerpt.lines[0], len(excerpt.lines)
    starts = (index for index, line in enumerate(text_lines) if line == first_line)
    return [start for start in starts if text_lines[start : start + count] == excerpt.lines]


def _score_context(text_lines: Sequence[str], excerpt: Excerpt, start: int) -> int:
    """How many nonblank context lines still adjoin the occurrence at `start`."""
    stop = start + len(excerpt.lines)
    before = reversed(text_lines[max(0, start - CONTEXT_LINE_COUNT) : start])
    after = text_lines[stop : stop + CONTEXT_LINE_COUNT]
    return _count_leading_matches(before, excerpt.before) + _count_leading_matches(after, excerpt.after)


def _count_leading_matches(lines: Iterable[str], expected_lines: Iterable[str]) -> int:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(lines, expected_lines, strict=False))
    return sum(bool(line.strip()) for line, _ in pairs)
