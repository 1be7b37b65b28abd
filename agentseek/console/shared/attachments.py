"""What a message holds beside its text: reasoning, images, citations and any other block."""

import re
from typing import Any

from django.utils.html import format_html, format_html_join

from agentseek.console.shared.markup import clipped, tree
from threads.messages import block_text, blocks_of, items_of

_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]{1,2000000}")


def attachments_of(message: dict[str, Any]) -> list[tuple[str, str]]:
    """A heading and some HTML for each attachment. The message has been redacted."""
    blocks = blocks_of(message)
    shown = [_attachment(block) for block in blocks if block_text(block) is None]
    cited = _citations([message, *blocks]) + _grounding(message)
    if sources := dict.fromkeys(map(_source, cited)):
        items = format_html_join("", "<li>{}</li>", ((source,) for source in sources))
        shown.append((f"citations ({len(sources)})", format_html("<ol>{}</ol>", items)))
    return shown


def _attachment(block: Any) -> tuple[str, str]:
    kind = str(_dig(block, "type") or "data")
    if kind in ("thinking", "reasoning") and (thought := _thought(block)):
        return "reasoning", format_html('<div class="as-text">{}</div>', clipped(thought))
    # Only an inline image is shown. An image with an address would be loaded from its host.
    if _IMAGE.fullmatch(address := _data_address(block)):
        return "image", format_html('<img src="{}" alt="An image in the message">', address)
    return kind, tree(block, entries=100)


def _thought(block: dict[str, Any]) -> str:
    parts = [block.get(key) for key in ("thinking", "reasoning", "text")]
    parts += [_dig(part, "text") for part in items_of(block.get("summary"))]
    return "\n\n".join(part for part in parts if isinstance(part, str) and part)


def _data_address(block: Any) -> str:
    holder = _dig(block, "source") or block
    if data := _dig(holder, "base64") or _dig(holder, "data"):
        return f"data:{_dig(holder, 'mime_type') or _dig(holder, 'media_type')};base64,{data}"
    return str(_dig(block, "image_url", "url") or _dig(block, "image_url") or _dig(block, "url"))


def _citations(holders: list[Any]) -> list[Any]:
    keys = ("citations", "annotations")
    return [one for holder in holders for key in keys for one in items_of(_dig(holder, key))]


def _grounding(message: dict[str, Any]) -> list[Any]:
    """Gemini names its sources apart from the content."""
    chunks = _dig(message, "response_metadata", "grounding_metadata", "grounding_chunks")
    return [_dig(chunk, "web") or chunk for chunk in items_of(chunks)]


def _source(citation: Any) -> str:
    citation = _dig(citation, "url_citation") or citation
    keys = ("title", "document_title", "filename", "url", "uri", "cited_text")
    found = [str(text) for key in keys if (text := _dig(citation, key))]
    return clipped(" · ".join(found) or str(citation), 1000)


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
