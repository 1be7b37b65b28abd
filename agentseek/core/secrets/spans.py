"""The parts of a text that are to be hidden."""

from collections.abc import Iterable

MASK = "[hidden]"
# A start and an end, as in a slice.
Span = tuple[int, int]


def merged(spans: Iterable[Span]) -> list[Span]:
    """The spans in order. Spans that overlap or touch become one."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        elif start < end:
            result.append((start, end))
    return result


def masked(text: str, spans: Iterable[Span]) -> str:
    kept, position = [], 0
    for start, end in merged(spans):
        kept.append(text[position:start])
        position = end
    return MASK.join([*kept, text[position:]]) if kept else text
