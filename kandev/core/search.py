"""The text search of the board, REST, MCP and the admin. It ignores letter case in every script, on both databases."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any
from uuid import UUID

from django.db.models import CharField, Lookup, Q, QuerySet, TextField
from django.utils.text import smart_split, unescape_string_literal

MAX_TERMS = 10  # Each term scans every row.
_ID_PREFIX = re.compile(r"[0-9a-fA-F]{8,32}")
_LAST_CASED_CODE_POINT = 0x1E943


@dataclass(frozen=True)
class SearchFields:
    substring: Sequence[str]  # A term matches any part of these.
    whole: Sequence[str] = ()  # A term, or the whole search text, matches the whole value.
    uuid: Sequence[str] = ()  # A term matches the UUID, or at least its first 8 digits.


def search_rows[Rows: QuerySet[Any, Any]](rows: Rows, text: str, fields: SearchFields) -> Rows:
    """Keep the rows that match every term of `text`. The words from the `MAX_TERMS`th on are one phrase.

    Quotation marks are tried both as literal characters and as the delimiters of a phrase, which is one term.
    """
    if not (text := text.strip()):
        return rows
    condition = _build_terms_condition(words := text.split(), fields)
    if (phrases := _split_phrases(text)) != words:
        condition |= _build_terms_condition(phrases, fields)
    if len(words) > 1:
        condition |= _build_term_condition(text, SearchFields((), fields.whole))
    return rows.filter(condition)


def _split_phrases(text: str) -> list[str]:
    return [
        unescape_string_literal(term) if term[0] in "\"'" and term[0] == term[-1] else term
        for term in smart_split(text)
    ]


def _build_terms_condition(terms: list[str], fields: SearchFields) -> Q:
    if len(terms) > MAX_TERMS:
        terms = [*terms[: MAX_TERMS - 1], " ".join(terms[MAX_TERMS - 1 :])]
    return Q(*(_build_term_condition(term, fields) for term in terms))


def _build_term_condition(term: str, fields: SearchFields) -> Q:
    # Django's lookups are faster, but fold only ASCII on SQLite and in PostgreSQL's C locale.
    contains, equals = ("icontains", "iexact") if term.isascii() else (_Contains.lookup_name, _Equals.lookup_name)
    lookups: list[tuple[str, object]] = [(f"{name}__{contains}", term) for name in fields.substring]
    lookups += [(f"{name}__{equals}", term) for name in fields.whole]
    if _ID_PREFIX.fullmatch(digits := term.replace("-", "")):
        id_range = (UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f")))
        lookups += [(f"{name}__range", id_range) for name in fields.uuid]
    return Q(*lookups, _connector=Q.OR)


@cache
def _get_variants_by_casefold() -> dict[str, str]:
    """`upper()` and `lower()` do not reach every variant of a letter: Greek sigma has three."""
    variants = defaultdict[str, str](str)
    for character in map(chr, range(_LAST_CASED_CODE_POINT + 1)):
        if character.lower() != character.upper():
            variants[character.casefold()] += character
    return dict(variants)


@CharField.register_lookup
@TextField.register_lookup
class _Contains(Lookup[str]):
    """Matches a pattern with a character class for each letter, such as `[Éé][Cc]`."""

    lookup_name = "caseless_contains"
    is_anchored = False

    def as_sqlite(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        column, parameters = self.process_lhs(compiler, connection)
        pattern = self._build_pattern(special_characters="*?[", escape_format="[{}]")
        return f"{column} GLOB %s", (*parameters, pattern if self.is_anchored else f"*{pattern}*")

    def as_postgresql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        column, parameters = self.process_lhs(compiler, connection)
        pattern = self._build_pattern(special_characters="\\^$.|?*+()[]{}", escape_format="\\{}")
        return f"{column} ~ %s", (*parameters, f"^{pattern}$" if self.is_anchored else pattern)

    def _build_pattern(self, special_characters: str, escape_format: str) -> str:
        parts = []
        for character in self.rhs:
            if variants := _get_variants_by_casefold().get(character.casefold()):
                parts.append(f"[{variants}]")
            else:
                parts.append(escape_format.format(character) if character in special_characters else character)
        return "".join(parts)


@CharField.register_lookup
class _Equals(_Contains):
    lookup_name = "caseless_equals"
    is_anchored = True
