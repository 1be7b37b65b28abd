"""A model's Markdown as HTML that runs nothing and loads nothing."""

from typing import Any

from django.utils.safestring import SafeString, mark_safe
from markdown_it import MarkdownIt


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))


def _open_link(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> str:
    tokens[index].attrs |= {"target": "_blank", "rel": "noopener noreferrer"}
    return renderer.renderToken(tokens, index, options, env)


# An image stays a link: its address could carry the conversation to another host.
_markdown = _Markdown("commonmark", {"html": False, "breaks": True})
_markdown.enable(["table", "strikethrough"]).disable("image")
_markdown.add_render_rule("link_open", _open_link)


def as_html(text: str) -> SafeString:
    return mark_safe(_markdown.render(text))
