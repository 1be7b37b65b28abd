"""Cutting a value short before it is encoded, since a tool may return anything."""

import re
from collections import deque
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from typing import Any

from langchain_core.messages import BaseMessage

from agentseek.core.encoding import MAX_DEPTH, Public, jsonable

# About the most characters of one message, or of a tool's arguments or result.
LARGEST_VALUE = 4_000_000
# What an item of a list or an object counts for, beside its text.
_ITEM = 40
# However much the earlier texts took, a later one keeps its start: it may be a message's role.
_SHORTEST_TEXT = 200
# Half of a credential could not be recognised, so a cut text loses its last word.
_LONGEST_WORD = 4096
_WORD = re.compile(r"[\w.+/=~%-]*", re.ASCII)


def bounded(value: Any) -> Any:
    return _Cutter().cut(value, ())


class _Cutter:
    def __init__(self) -> None:
        self._room = LARGEST_VALUE

    def cut(self, value: Any, parents: tuple[int, ...]) -> Any:
        self._room -= _ITEM
        if isinstance(value, str):
            return self._text(value)
        if value is None or isinstance(value, int | float):
            return value
        if id(value) in parents or len(parents) >= MAX_DEPTH:
            return "[left out]"
        parents = (*parents, id(value))
        if isinstance(value, Public):
            return self.cut(value.public(), parents)
        if isinstance(value, BaseMessage):
            return self._object(vars(value), parents)
        if isinstance(value, Mapping):
            return self._object(value, parents)
        if isinstance(value, list | Set | deque | range) or type(value) is tuple:
            return self._list(value, parents)
        if is_dataclass(value) and not hasattr(value, "__pydantic_serializer__"):
            names = [field.name for field in fields(value) if field.name[0] != "_"]
            return self._object({name: getattr(value, name, None) for name in names}, parents)
        # Bytes, or an array.
        size = len(value) if isinstance(value, bytes | bytearray) else getattr(value, "nbytes", 0)
        if isinstance(size, int) and size > max(self._room, _SHORTEST_TEXT):
            return f"[{size:,} bytes left out]"
        return self.cut(jsonable(value), parents)

    def _text(self, text: str) -> str:
        kept = text[: max(self._room, _SHORTEST_TEXT)]
        self._room -= len(kept)
        if len(kept) == len(text):
            return text
        word = _WORD.match(kept[-_LONGEST_WORD:][::-1])
        kept = kept[: len(kept) - (word.end() if word else 0)]
        return f"{kept} [{len(text) - len(kept):,} characters left out]"

    def _list(self, items: Any, parents: tuple[int, ...]) -> list[Any]:
        kept: list[Any] = []
        for item in items:
            if self._room <= 0:
                return [*kept, f"[{len(items) - len(kept):,} items left out]"]
            kept.append(self.cut(item, parents))
        return kept

    def _object(self, value: Mapping[Any, Any], parents: tuple[int, ...]) -> dict[Any, Any]:
        kept: dict[Any, Any] = {}
        # A few keys are kept in any case, such as those that follow a message's content.
        fewest = 0 if self._room < -LARGEST_VALUE // 10 else 20
        for key, item in value.items():
            if self._room <= 0 and len(kept) >= fewest:
                return kept | {"…": f"[{len(value) - len(kept):,} items left out]"}
            kept[self._text(key) if isinstance(key, str) else key] = self.cut(item, parents)
        return kept
