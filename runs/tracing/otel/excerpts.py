"""Copies of a graph's values that are safe to export: plain, bounded, and with no credential."""

from typing import Any

from agentseek.core.encoding import column_text
from agentseek.core.secrets import masked_settings
from agentseek.core.secrets.clearing import credential_spans
from agentseek.core.secrets.named import named_spans
from agentseek.core.secrets.spans import masked

# The characters of one attribute, and of one text in it.
_MOST_CHARACTERS, _LONGEST_TEXT = 64_000, 32_000
# What a value costs beside its text, so that a list of many small ones is bounded too.
_OVERHEAD = 8
# A credential may lie across a cut, so this much more of a long text is cleared and then dropped.
_MARGIN = 8_000
# Protobuf refuses a whole request with 100 levels, and takes three of them for each of ours.
_DEEPEST = 20
_LEFT_OUT = "[left out]"


class Excerpt:
    """The room of one attribute. The work is bounded by that room, however large the values are."""

    def __init__(self) -> None:
        self._room = _MOST_CHARACTERS
        self.cuts = 0

    def has_room(self) -> bool:
        """Ask before each further item. A refusal counts as a cut."""
        self.cuts += self._room <= 0
        return self._room > 0

    def name(self, value: Any) -> str:
        """An id, a role or a key, which is kept even when the room has run out."""
        return self._text(str(value), 255, by_name=False)

    def text(self, text: str, by_name: bool = True) -> str:
        """With `by_name`, what the text gives under a credential's name is hidden too."""
        return self._text(text, min(max(self._room, 0), _LONGEST_TEXT), by_name)

    def data(self, value: Any) -> Any:
        """A tool's arguments or result, in which a key's name can tell a credential."""
        return masked_settings({"data": self.copy(value)})["data"]

    def copy(self, value: Any, depth: int = 0) -> Any:
        """Only JSON's own types are opened, so a runtime or a client shows nothing but its type."""
        if isinstance(value, str):
            return self.text(value)
        self._room -= _OVERHEAD
        if isinstance(value, dict | list | tuple):
            return self._container(value, depth + 1)
        if isinstance(value, int) and abs(value) >= 2**63:
            return self.name(value) if abs(value) < 10**200 else _LEFT_OUT
        if value is None or isinstance(value, int | float):
            return value
        return f"<{type(value).__name__}>"

    def _container(self, value: Any, depth: int) -> Any:
        if depth > _DEEPEST:
            self.cuts += 1
            return _LEFT_OUT
        if isinstance(value, dict):
            entries: dict[str, Any] = {}
            for key, item in value.items():
                if not self.has_room():
                    return entries | {"…": _LEFT_OUT}
                entries[self.name(key)] = self.copy(item, depth)
            return entries
        items: list[Any] = []
        for item in value:
            if not self.has_room():
                return [*items, _LEFT_OUT]
            items.append(self.copy(item, depth))
        return items

    def _text(self, text: str, longest: int, by_name: bool) -> str:
        head = text[: longest + _MARGIN]
        clean = masked(head, [*credential_spans(head), *(named_spans(head) if by_name else ())])
        is_whole = len(head) == len(text)
        kept = column_text((clean if is_whole else clean[:-_MARGIN])[:longest])
        self._room -= min(len(head), longest) + _OVERHEAD
        if is_whole and len(kept) == len(clean):
            return kept
        self.cuts += 1
        return f"{kept} [cut from {len(text):,} characters]"
