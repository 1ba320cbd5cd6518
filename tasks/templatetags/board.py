"""The template tags and filters of the board."""

import re
from datetime import datetime

from django import template
from django.conf import settings
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from kandev.core.text import truncate_text
from tasks.board.markdown import render_markdown
from tasks.board.presenters.conversation import PROMPT_LABELS
from tasks.lifecycle import PullRequestOperation
from tasks.models import Run
from tasks.queries.run_status import get_run_status

register = template.Library()
register.filter("render_markdown", render_markdown)
register.filter("get_run_status", get_run_status)
register.filter("truncate_text", truncate_text)

_ICON_PATHS = {
    "inbox": "M2 9h3.5l1 2h3l1-2H14M2 9l1.7-5.5h8.6L14 9v4H2z",
    "board": "M2.5 3h3v10h-3zM6.5 3h3v5h-3zM10.5 3h3v7.5h-3z",
    "attachment": "M13 7.5 8.2 12.3a3.1 3.1 0 0 1-4.4-4.4l5-5a2.1 2.1 0 0 1 3 3l-5 5a1 1 0 0 1-1.5-1.5L9.8 5",
    "plus": "M8 3v10M3 8h10",
    "search": "M7 11.5a4.5 4.5 0 1 0 0-9 4.5 4.5 0 0 0 0 9zM10.5 10.5l3 3",
    "move": "M2.5 8h11M10 4.5 13.5 8 10 11.5",
    "menu": "M2.5 4h11M2.5 8h11M2.5 12h11",
    "more": "M3 8h.5M7.75 8h.5M12.5 8h.5",
    "close": "M4 4l8 8M12 4l-8 8",
    "check": "M3 8.5l3.2 3L13 4.5",
    "theme": "M13.5 9.5a6 6 0 0 1-7-7 5.8 5.8 0 1 0 7 7z",
    "settings": "M2.5 5h6M11.5 5h2M2.5 11h2M7.5 11h6M10 3v4M6 9v4",
    "key": "M5.5 13.5a3 3 0 1 0 0-6 3 3 0 0 0 0 6zM7.6 8.4 13 3M11 5l2 2",
    "sign-out": "M6.5 3h-3v10h3M7 8h6.5M11 5.5 13.5 8 11 10.5",
    "subtask": "M4 3v5a2 2 0 0 0 2 2h6.5M10 7.5l2.5 2.5-2.5 2.5",
    "merge": "M4.5 2.5v11M4.5 3.5c0 4 2.5 5.5 7 5.5M10 6.5 12.5 9 10 11.5",
    "pull-request": "M4 5.5v5M4 5.5a1.5 1.5 0 1 0 0-3 1.5 1.5 0 0 0 0 3zM4 13.5a1.5 1.5 0 1 0 0-3 1.5 1.5 0 0 0 0 3z"
    "M12 13.5a1.5 1.5 0 1 0 0-3 1.5 1.5 0 0 0 0 3zM12 10.5V6a2 2 0 0 0-2-2H8M9.5 2.3 7.8 4l1.7 1.7",
    "external": "M6.5 3.5h-3v9h9v-3M9 3h4v4M13 3 7.5 8.5",
    "sidebar": "M2.5 3h11v10h-11zM6.5 3v10",
    "keyboard": "M1.5 4h13v8h-13zM4.5 6.7h.1M8 6.7h.1M11.5 6.7h.1M5.5 9.5h5",
    "download": "M8 2.5v8M4.8 7.5 8 10.7l3.2-3.2M3 13.5h10",
    "copy": "M5.5 5.5h8v8h-8zM10.5 5.5v-3h-8v8h3",
    "comment": "M2.5 3h11v8h-6l-3 2.5V11h-2z",
    "chevron": "M6 4l4 4-4 4",
}
# A step's colour is a Tailwind class such as bg-blue-500, as in imported workflow files, or #rrggbb.
_HEX_BY_COLOR_NAME = {
    **dict.fromkeys(("red", "rose"), "#ef4444"),
    **dict.fromkeys(("yellow", "amber"), "#eab308"),
    **dict.fromkeys(("green", "emerald", "lime"), "#22c55e"),
    **dict.fromkeys(("teal", "cyan"), "#14b8a6"),
    **dict.fromkeys(("blue", "sky"), "#3b82f6"),
    **dict.fromkeys(("purple", "violet", "indigo"), "#8b5cf6"),
    **dict.fromkeys(("pink", "fuchsia"), "#ec4899"),
    "orange": "#f97316",
}
_DEFAULT_STEP_COLOR = "#9ca3af"
_MAX_PARAGRAPH_LENGTH = 400
_RUN_KIND_LABELS: dict[str, str] = {
    Run.Kind.MERGE: "Merge in",
    Run.Kind.LAND: "Merge into base",
    Run.Kind.UPDATE: "Update from base",
    Run.Kind.PUSH: "Push the branch",
}
_PULL_REQUEST_LABELS: dict[str, str] = {
    PullRequestOperation.OPEN: "Open the pull request",
    PullRequestOperation.LINK: "Link a pull request",
    PullRequestOperation.PUSH: "Push to the pull request",
    PullRequestOperation.FETCH: "Fetch the pull request",
    PullRequestOperation.MERGE: "Merge the pull request",
    PullRequestOperation.FINISH: "Record the merged pull request",
}


@register.simple_tag
def render_icon(name: str) -> SafeString:
    path = _ICON_PATHS[name]
    return format_html('<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d="{}"/></svg>', path)


@register.simple_tag
def render_swatch(color: str) -> SafeString:
    matches = (_HEX_BY_COLOR_NAME[name] for name in color.split("-") if name in _HEX_BY_COLOR_NAME)
    fill = color if re.fullmatch(r"#[0-9a-fA-F]{6}", color) else next(matches, _DEFAULT_STEP_COLOR)
    return format_html('<svg class="swatch" aria-hidden="true"><circle cx="4" cy="4" r="4" fill="{}"/></svg>', fill)


@register.simple_tag
def get_csrf_cookie_name() -> str:
    return settings.CSRF_COOKIE_NAME


@register.filter
def render_markdown_with_lines(text: str) -> SafeString:
    return render_markdown(text, marks_lines=True)


@register.filter
def get_first_paragraph(text: str) -> str:
    return truncate_text(text.strip().partition("\n\n")[0], _MAX_PARAGRAPH_LENGTH)


@register.filter
def get_web_url(url: str) -> str:
    """Empty unless the untrusted `url` is safe as a link."""
    return url if url.startswith(("https://", "http://")) else ""


@register.filter
def get_run_label(run: Run) -> str:
    if getattr(run, "is_commit", False):  # See `annotate_commits`.
        return "Commit the work"
    if run.kind == Run.Kind.REVIEW:
        return f"Review by {run.author}" if run.author else "Review"
    if run.kind == Run.Kind.PULL_REQUEST:  # The chart defers `payload`, and annotates `operation`.
        return _PULL_REQUEST_LABELS[getattr(run, "operation", None) or run.payload["operation"]]
    return (
        PROMPT_LABELS.get(run.cause)
        or run.get_cause_display()
        or _RUN_KIND_LABELS.get(run.kind)
        or run.get_kind_display()
    )


@register.filter
def format_duration(seconds: float) -> str:
    """In its two largest units, such as "1m 59s"."""
    if round(seconds, 1) < 10:
        return f"{max(seconds, 0):.1f}s"
    return " ".join(part for part in _split_duration(round(seconds))[:2] if not part.startswith("0"))


def _split_duration(seconds: int) -> list[str]:
    """From the largest nonzero unit, such as ["2h", "0m", "5s"]."""
    parts: list[str] = []
    for unit, unit_seconds in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, seconds = divmod(seconds, unit_seconds)
        if count or parts:
            parts.append(f"{count}{unit}")
    return parts


@register.filter
def format_elapsed(start: datetime | None, end: datetime | None) -> str:
    return format_duration(((end or timezone.now()) - start).total_seconds()) if start else ""


@register.filter
def render_age(timestamp: datetime) -> SafeString:
    seconds = (timezone.now() - timestamp).total_seconds()
    age = _split_duration(int(seconds))[0] if seconds >= 60 else "now"
    return format_html('<time datetime="{}" title="{} UTC">{}</time>', timestamp.isoformat(), f"{timestamp:%F %R}", age)


@register.filter
def render_time(timestamp: datetime) -> SafeString:
    """app.js rewrites the text in the browser's time zone."""
    return format_html('<time datetime="{}" data-local-time>{}</time>', timestamp.isoformat(), f"{timestamp:%T}")


@register.filter
def format_dollars(amount: float) -> str:
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


@register.filter
def abbreviate_number(count: int) -> str:
    if count >= 999_500:
        return f"{count / 1e6:.1f}M"
    return f"{count / 1000:.0f}k" if count >= 10_000 else f"{count:,}"
