"""Small pieces of HTML. Whatever goes into a piece is escaped."""

import json
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.text import capfirst

from agentseek.console.shared.redaction import redacted

NOTHING = "—"
_LONGEST_TEXT = 50_000
_LONGEST_FOLDED = 200_000
_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def badge(status: str, label: str = "") -> SafeString:
    return format_html('<span class="as-badge as-{}">{}</span>', status, label or capfirst(status))


def code(text: object) -> SafeString:
    return format_html("<code>{}</code>", text)


def anchor(target: str, text: object) -> SafeString:
    return format_html('<a href="{}">{}</a>', target, text)


def short(key: object) -> str:
    return str(key)[:8]


def short_id(key: object) -> SafeString:
    return code(short(key))


def short_checkpoint(checkpoint_id: str) -> str:
    """The id's end, since its start is a clock, and much the same for its neighbours."""
    return checkpoint_id[-8:]


def clipped(text: str, length: int = _LONGEST_TEXT) -> str:
    return text if len(text) <= length else f"{text[:length]}… ({len(text) - length:,} more)"


def clip(text: str) -> SafeString:
    """For a cell of a list: as much as fits on one line."""
    return format_html('<span class="as-clip">{}</span>', redacted(text)[:300])


def folded(text: str, length: int = 300) -> str:
    """The text's start, which opens to the rest."""
    if len(text) <= length:
        return text
    html = '<details class="as-folded"><summary>{}<i>… Show all</i></summary>{}</details>'
    return format_html(html, text[:length], clipped(text[length:], _LONGEST_FOLDED))


def duration(span: timedelta | None) -> str:
    if span is None:
        return NOTHING
    seconds = abs(span.total_seconds())
    for unit, size in _UNITS:
        if seconds >= size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def clock(moment: datetime, pattern: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    return f"{timezone.localtime(moment) if timezone.is_aware(moment) else moment:{pattern}}"


def when(moment: datetime | None) -> str:
    """How long ago, with the exact time as its tooltip."""
    if moment is None:
        return NOTHING
    age = timezone.now() - moment
    seconds = abs(age.total_seconds())
    span = f"{seconds:.0f} s" if seconds < 60 else duration(age)
    text = "just now" if seconds < 1 else f"{span} ago" if age > timedelta() else f"in {span}"
    html = '<time datetime="{}" title="{}">{}</time>'
    return format_html(html, moment.isoformat(), clock(moment), text)


def as_text(value: Any) -> str:
    return json.dumps(redacted(value), ensure_ascii=False)


def one_line(value: Any, length: int = 120) -> str:
    text = as_text(value)
    return text if len(text) <= length else f"{text[:length]}…"


def tree(value: Any, open_levels: int = 2, entries: int = 2000) -> SafeString:
    """Folding JSON, without credentials, and cut short after about this many entries."""
    return masked_tree(redacted(value), open_levels, entries)


def masked_tree(value: Any, open_levels: int = 2, entries: int = 2000) -> SafeString:
    """For JSON whose credentials have been masked already."""

    def node(value: Any, label: str, open_levels: int, is_root: bool = False) -> SafeString:
        nonlocal entries
        entries -= 1
        if not (value and isinstance(value, dict | list)):
            is_text = isinstance(value, str)
            text = f'"{clipped(value)}"' if is_text else json.dumps(value)
            kind = "string" if is_text else "atom"
            return format_html('<div>{}<span class="as-{}">{}</span></div>', label, kind, text)
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        # However much the earlier entries took, each later one still shows its start.
        shown = list(islice(pairs, max(entries, 12 if open_levels > 0 else 0)))
        rows = [
            (node(item, format_html("<b>{}:</b> ", key), open_levels - 1),) for key, item in shown
        ]
        if more := len(value) - len(shown):
            rows.append((format_html("<div><i>and {} more</i></div>", more),))
        inner = format_html_join("", "{}", rows)
        if is_root and open_levels > 0:
            return inner
        size = f"{{{len(value)}}}" if isinstance(value, dict) else f"[{len(value)}]"
        html = "<details{}><summary>{}<i>{}</i></summary>{}</details>"
        return format_html(html, " open" if open_levels > 0 else "", label, size, inner)

    root = node(value, "", open_levels, is_root=True)
    return format_html('<div class="as-json">{}</div>', root)
