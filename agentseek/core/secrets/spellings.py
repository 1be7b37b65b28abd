"""Finding given values in a text that may have escaped them, or cut them short."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile

from agentseek.core.secrets.spans import Span

_NEVER_ESCAPED = re.compile(r"[\w.-]*", re.ASCII)
# A URL inside another URL's query is escaped twice.
_PERCENT = re.compile("%(?:25)*([0-9A-Fa-f]{2})")
_CHARACTER = re.compile(f"{_PERCENT.pattern}|.", re.DOTALL)
# This much of a value's start or end is taken for the value, whatever cut off the rest.
_LONG_PART = 16
# Beside the sign of a cut, as in Pydantic's `input_value='sk-ab...yz'`, this much is enough.
_SHORT_PART = 4
_CUT = re.compile(r"\.{3,}|…|\*{3,}")
# What all of a provider's keys begin with, such as `sk-proj-`.
_PREFIX = re.compile(r"(?:[a-z]+\d{0,2}[-_])+")


class Spellings:
    def __init__(self, values: Iterable[str]) -> None:
        self._all = {spelling for value in values for spelling in _spellings_of(value)}

    def spans(self, text: str) -> Iterator[Span]:
        yield from self._as_written(text)
        # Each library escapes other characters in a URL, so the text is unescaped instead.
        if self._all and "%" in text and (found := list(self._as_written(_unquoted(text)))):
            places = [*(one.start() for one in _CHARACTER.finditer(text)), len(text)]
            yield from ((places[start], places[end]) for start, end in found)

    def _as_written(self, text: str) -> Iterator[Span]:
        for spelling in self._all:
            if spelling[:_LONG_PART] in text:
                yield from _wholes(spelling, text)
                yield from _starts(spelling, text)
            if len(spelling) > _LONG_PART and spelling[-_LONG_PART:] in text:
                backwards = _starts(spelling[::-1], text[::-1])
                yield from ((len(text) - end, len(text) - start) for start, end in backwards)
        if self._all and any(sign in text for sign in ("...", "…", "***")):
            yield from self._beside_cuts(text)

    def _beside_cuts(self, text: str) -> Iterator[Span]:
        starts, ends = self._short_parts
        sizes = range(_LONG_PART, 1, -1)
        for cut in _CUT.finditer(text):
            left, right = cut.span()
            before, after = text[max(left - _LONG_PART, 0) : left], text[right : right + _LONG_PART]
            start = next((before[-n:] for n in sizes if before[-n:] in starts), "")
            end = next((after[:n] for n in sizes if after[:n] in ends), "")
            if len(start) + len(end) >= _SHORT_PART and (end or not _PREFIX.fullmatch(start)):
                yield left - len(start), right + len(end)

    @cached_property
    def _short_parts(self) -> tuple[set[str], set[str]]:
        sizes = range(2, _LONG_PART + 1)
        starts = {spelling[:n] for spelling in self._all for n in sizes}
        return starts, {spelling[-n:] for spelling in self._all for n in sizes}


def shared_length(one: Sequence[str], other: Sequence[str]) -> int:
    """The length of the start that both sequences share."""
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _spellings_of(value: str) -> set[str]:
    if _NEVER_ESCAPED.fullmatch(value):
        return {value}
    data = value.encode(errors="replace")
    found = {value, value.replace(" ", "+"), repr(data)[2:-1]}
    # As `_unquoted` leaves what is not ASCII.
    found |= {x.encode(errors="replace").decode("latin-1") for x in found}
    # Twice, for the `repr` of an error whose message holds JSON or another `repr`.
    for _ in range(2):
        found |= {escaped for spelling in found for escaped in _in_strings(spelling)}
    return found | {_unquoted(spelling) for spelling in found}


def _unquoted(text: str) -> str:
    """Each escape becomes one character, so that places in the two texts can be matched."""
    return _PERCENT.sub(lambda escape: chr(int(escape[1], 16)), text)


def _in_strings(text: str) -> tuple[str, ...]:
    # `repr` escapes an apostrophe only if the string also holds a double quote.
    in_python = repr(text)[1:-1], repr(f'{text}"')[1:-2]
    return *in_python, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]


def _wholes(spelling: str, text: str) -> Iterator[Span]:
    end = 0
    while (start := text.find(spelling, end)) >= 0:
        yield start, (end := start + len(spelling))


def _starts(spelling: str, text: str) -> Iterator[Span]:
    end = 0
    while (start := text.find(spelling[:_LONG_PART], end)) >= 0:
        end = start + shared_length(spelling, text[start : start + len(spelling)])
        yield start, end
