"""Tokens and money: those of one model call, or a sum of many."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

NANO = 10**9


@dataclass(frozen=True, slots=True)
class Usage:
    calls: int = 0
    # Calls that ended before any output, and so have no tokens.
    unknown_calls: int = 0
    # Calls of which all or a part has no price. The cost has the part that does.
    unpriced_calls: int = 0
    # Calls whose provider did not report all their tokens. The counts below have an estimate.
    estimated_calls: int = 0
    # As in LangChain, the input includes the cached tokens, and the output the reasoning.
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    # Billionths of a dollar. Sums of integers are exact in both databases.
    cost_nano_usd: int = 0

    @classmethod
    def of(cls, row: Mapping[str, Any] | None) -> Self:
        return cls(*(row.get(name) or 0 for name in COUNTS)) if row else cls()

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(getattr(self, name) + getattr(other, name) for name in COUNTS))

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*(getattr(self, name) - getattr(other, name) for name in COUNTS))

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost_usd(self) -> float | None:
        """The cost of all that has a price. None if there were calls, and nothing in them has."""
        is_unknown = 0 < self.calls <= self.unknown_calls + self.unpriced_calls
        return None if is_unknown and not self.cost_nano_usd else self.cost_nano_usd / NANO

    def as_row(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in COUNTS}

    def as_json(self) -> dict[str, Any]:
        shown = {name: getattr(self, name) for name in COUNTS if name != "cost_nano_usd"}
        return shown | {"cost_usd": self.cost_usd}


COUNTS = tuple(field.name for field in fields(Usage))
