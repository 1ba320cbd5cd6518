"""Renders untrusted Markdown as sanitized HTML that loads no resource: an image becomes a link."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

from django.utils.html import escape, format_html
from django.utils.safestring import SafeString
lazy import nh3
lazy from markdown_it import MarkdownIt

# The parser escapes raw HTML; the sanitizer is a second layer of defence.
_ALLOWED_TAGS = {
    *("p", "br", "hr", "a", "em", "strong", "s", "code", "pre", "blockquote", "ul", "ol", "li"),
    *("h3", "h4", "h5", "h6", "table", "thead", "tbody", "tr", "th", "td"),
}
MAX_PAGE_CPU_SECONDS = 1.0
_MIN_CHARACTERS_PER_LINK = 20
_deadline: ContextVar[float] = ContextVar("markdown_deadline", default=math.inf)  # In `time.thread_time()`.


@contextmanager
def limit_rendering_time() -> Iterator[None]:
    """Once this block has used `MAX_PAGE_CPU_SECONDS`, uncached Markdown is rendered as plain text."""
    with _deadline.set(time.thread_time() + MAX_PAGE_CPU_SECONDS):
        yield


def render_markdown(text: str, *, marks_lines: bool = False) -> SafeString:
    """With `marks_lines`, each block has the range of its lines in `text`, for comments."""
    try:
        return _render_cached(text, marks_lines)
    except TimeoutError:
        return format_html('<p class="verbatim">{}</p>', text)


@lru_cache(maxsize=256)
def _render_cached(text: str, marks_lines: bool) -> SafeString:
    _check_deadline()
    render = _build_renderer(
        enable_tables=_estimate_max_table_cells(text) <= len(text),
        # From each `[`, the parser scans ahead for the end of a link.
        enable_links=text.count("[") <= 20 + len(text) // _MIN_CHARACTERS_PER_LINK,
        marks_lines=marks_lines,
    )
    return SafeString(render(text))


def _check_deadline(*_: object) -> bool:
    """Also a parser rule, which never matches."""
    if time.thread_time() > _deadline.get():
        raise TimeoutError
    return False


def _consume_underscores(state: Any, silent: bool) -> bool:
    """An inline rule. `__init__.py` and `_private_` are more often identifiers than emphasis."""
    if state.src[state.pos] != "_":
        return False
    if not silent:
        state.append_pending("_")
    state.pos += 1
    return True


def _mark_source_lines(state: Any) -> None:
    """A core rule. It marks the innermost element of each paragraph, heading, code block and table row."""
    open_token = None
    for token in state.tokens:
        if token.nesting == 1 and not token.hidden:
            # A row's first cell stands for the row, because only a cell can contain a button.
            is_later_cell = token.tag in ("th", "td") and not (open_token and open_token.tag == "tr")
            open_token = None if is_later_cell else token
        elif token.type in ("inline", "fence", "code_block") and token.map:
            if (block := open_token if token.type == "inline" else token) is not None:
                block.attrs |= {"data-source-line": token.map[0] + 1, "data-source-line-end": token.map[1]}
            open_token = None


@cache
def _build_renderer(*, enable_tables: bool, enable_links: bool, marks_lines: bool) -> Callable[[str], str]:
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True})
    parser.enable(["strikethrough", *(["table"] if enable_tables else [])])
    parser.disable([] if enable_links else ["link", "image"])
    parser.block.ruler.before("table", "deadline", _check_deadline, {"alt": ["paragraph", "blockquote", "list"]})
    parser.inline.ruler.after("text", "deadline", _check_deadline)
    parser.inline.ruler.before("emphasis", "underscore", _consume_underscores)
    parser.disable("reference")  # Each `[a]` repeats its URL: 20 kB of Markdown rendered as 24 MB of HTML.
    parser.add_render_rule("image", _render_image_as_link)
    parser.add_render_rule("heading_open", _render_heading)
    parser.add_render_rule("heading_close", _render_heading)
    if marks_lines:
        parser.core.ruler.push("source_lines", _mark_source_lines)
    cleaner = nh3.Cleaner(
        tags=_ALLOWED_TAGS,
        attributes={"*": {"data-source-line", "data-source-line-end"}, "a": {"href"}, "ol": {"start"}},
        url_schemes={"http", "https", "mailto"},
        url_relative="deny",
        link_rel="noopener noreferrer nofollow",
        set_tag_attribute_values={"a": {"target": "_blank"}},
    )
    return lambda text: cleaner.clean(parser.render(text))


def _render_image_as_link(renderer: Any, tokens: Any, index: int, *args: Any) -> str:
    token = tokens[index]
    return f'<a href="{escape(token.attrs["src"])}">Image: {escape(token.content or token.attrs["src"])}</a>'


def _render_heading(renderer: Any, tokens: Any, index: int, *args: Any) -> str:
    """Demote the heading by two levels, because the page itself uses h1 and h2."""
    tokens[index].tag = f"h{min(6, int(tokens[index].tag[1]) + 2)}"
    return str(renderer.renderToken(tokens, index, *args))


def _estimate_max_table_cells(text: str) -> int:
    """The parser pads short rows to the header's width, so a few kilobytes can produce millions of cells."""
    blocks = (block.splitlines() for block in text.split("\n\n"))
    return sum(len(lines) * max(line.count("|") for line in lines) for lines in blocks if lines)
