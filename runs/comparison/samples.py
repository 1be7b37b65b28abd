"""The values of one measure, summed so that they can be added up and taken back, with intervals.

The runs of a thread resemble each other, so a hundred turns of one chat prove less than a hundred
chats do. Threads are therefore dealt into buckets, and an interval is as wide as the buckets
differ. It is never narrower than if all values were independent.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

BUCKETS = 32
# With fewer buckets in use there is no interval, and no verdict.
_FOR_AN_INTERVAL, _FOR_A_VERDICT = 3, 8
# A bin of times is 4% wide.
_BIN = math.log(1.04)
_SHORTEST_SECONDS = 0.001
_UNITS = 10**9
# How much wider a 99% interval is than a 95% one.
_TO_99 = 2.576 / 1.96


class Estimate(NamedTuple):
    value: float
    # The 95% interval, if there are enough threads for one.
    interval: tuple[float, float] | None
    has_enough_threads: bool


@dataclass
class Sample:
    counts: list[int] = field(default_factory=lambda: [0] * BUCKETS)
    # In billionths. With floats, a huge score that is taken back would wipe out all the others.
    sums: list[int] = field(default_factory=lambda: [0] * BUCKETS)
    squares: int = 0
    # How many values are neither 0 nor 1, and how many are below 0.
    others: int = 0
    negatives: int = 0
    # For times: how many fall into each bin. The sums are then those of their logarithms.
    bins: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))

    def add(self, bucket: int, value: float, times: int = 1) -> None:
        units = round(value * _UNITS)
        self.counts[bucket] += times
        self.sums[bucket] += times * units
        self.squares += times * units**2
        self.others += times * (value not in (0, 1))
        self.negatives += times * (value < 0)

    def add_time(self, bucket: int, seconds: float) -> None:
        logarithm = math.log(max(seconds, _SHORTEST_SECONDS))
        self.add(bucket, logarithm)
        self.bins[math.floor(logarithm / _BIN)] += 1

    def stored(self) -> list[Any]:
        buckets = [
            x for x in zip(range(BUCKETS), self.counts, self.sums, strict=True) if any(x[1:])
        ]
        return [buckets, self.squares, self.others, self.negatives, list(self.bins.items())]

    def merge(self, stored: list[Any]) -> None:
        """Add the values of another sample, in its stored form."""
        buckets, squares, others, negatives, bins = stored
        counts, sums, own_bins = self.counts, self.sums, self.bins
        for bucket, count, total in buckets:
            counts[bucket] += count
            sums[bucket] += total
        for number, count in bins:
            own_bins[number] += count
        self.squares += squares
        self.others += others
        self.negatives += negatives

    @property
    def count(self) -> int:
        return sum(self.counts)

    @property
    def total(self) -> float:
        return sum(self.sums) / _UNITS

    @property
    def is_yes_or_no(self) -> bool:
        return not self.others

    def mean(self) -> Estimate:
        """Needs at least one value, as do the other estimates."""
        mean = self.total / self.count
        if self._buckets < _FOR_AN_INTERVAL:
            return Estimate(mean, None, False)
        half = self._t * math.sqrt(self._variance / self._independent_count())
        low = mean - half if self.negatives else max(mean - half, 0)
        return Estimate(mean, (low, mean + half), self._buckets >= _FOR_A_VERDICT)

    def share(self) -> Estimate:
        """Of the ones among ones and zeros, with Wilson's interval."""
        share = min(max(self.total / self.count, 0), 1)
        if self._buckets < _FOR_AN_INTERVAL:
            return Estimate(share, None, False)
        n, t = self._independent_count(), self._t
        middle = (share + t**2 / (2 * n)) / (1 + t**2 / n)
        half = t * math.sqrt(share * (1 - share) / n + (t / (2 * n)) ** 2) / (1 + t**2 / n)
        interval = max(round(middle - half, 9), 0), min(middle + half, 1)
        return Estimate(share, interval, self._buckets >= _FOR_A_VERDICT)

    def time_at(self, share: float) -> Estimate:
        """The time that this share of the times stays below."""
        value = self._time_at(share, None)
        if self._buckets < _FOR_AN_INTERVAL:
            return Estimate(value, None, False)
        half = self._t * math.sqrt(share * (1 - share) / self._independent_count())
        if not half <= share <= 1 - half:
            # The interval would reach past the quickest or the slowest run so far.
            return Estimate(value, None, False)
        interval = self._time_at(share - half, 0), self._time_at(share + half, 1)
        return Estimate(value, interval, self._buckets >= _FOR_A_VERDICT)

    def _time_at(self, share: float, edge: int | None) -> float:
        """`edge` takes the bin's start or its end, since nobody knows where in it a time is."""
        rank = share * self.count
        for number, count in sorted(self.bins.items()):  # noqa: B007
            if rank <= count:
                break
            rank -= count
        return math.exp((number + (rank / count if edge is None else edge)) * _BIN)

    @property
    def _buckets(self) -> int:
        return min(sum(count > 0 for count in self.counts), self.count)

    @property
    def _t(self) -> float:
        """Close to Student's t for 95%, and never less."""
        freedom = self._buckets - 1
        return 1.96 * freedom / (freedom - 1.21)

    @property
    def _variance(self) -> float:
        n = self.count
        return max(n * self.squares - sum(self.sums) ** 2, 0) / (n * (n - 1) * _UNITS**2)

    def _independent_count(self) -> float:
        """How many independent values would tell as much as these do."""
        n, used, mean = self.count, self._buckets, self.total / self.count
        if not self._variance:
            # Equal values do not show how alike a thread's are, so each thread counts once.
            return min(n, -BUCKETS * math.log(1 - used / BUCKETS)) if used < BUCKETS else n
        pairs = zip(self.counts, self.sums, strict=True)
        between = sum((total / _UNITS - count * mean) ** 2 for count, total in pairs)
        return min(n, self._variance * n**2 / between * (used - 1) / used) if between else n


def really_differ(one: Estimate, other: Estimate) -> bool | None:
    """Whether the 99% interval of the difference leaves out 0. None if there is too little to say.

    That interval is put together from the two that are given, as in Newcombe's method. At
    95%, one page in four would show a difference between two equal versions.
    """
    lower, higher = sorted((one, other), key=lambda estimate: estimate.value)
    has_enough = one.has_enough_threads and other.has_enough_threads
    if not (lower.interval and higher.interval and has_enough):
        return None
    doubt = math.hypot(lower.interval[1] - lower.value, higher.value - higher.interval[0])
    return higher.value - lower.value > doubt * _TO_99 and not math.isclose(
        lower.value, higher.value
    )
