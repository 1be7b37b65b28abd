"""The rows of a comparison: how each figure is worked out, written, judged and linked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.template.defaultfilters import pluralize

from agentseek.console.shared.markup import duration
from agentseek.console.shared.money import dollars, marked
from runs.comparison import measures
from runs.comparison.samples import Estimate, Sample, really_differ
from runs.comparison.totals import Samples
from runs.models import FAILED, RunStatus

_BETTER, _WORSE = {"verdict": "Better", "tone": "success"}, {"verdict": "Worse", "tone": "error"}
_SLOWEST = {"status__exact": RunStatus.SUCCESS.value, "worst": "time"}


def _percent(share: float) -> str:
    """A share that is neither none nor all never reads as that."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 - 1e-9 else f"{100 * share:.1f}".removesuffix(".0") + "%"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{round(value, 9):.3g}"


def _time(seconds: float) -> str:
    if seconds >= 60:
        return f"{seconds / 60:,.1f} min"
    return duration(timedelta(seconds=seconds))


@dataclass(frozen=True)
class Figure:
    label: str
    measure: str
    # What the list of runs is asked for.
    query: dict[str, str]
    text: Callable[[float], str] = _percent
    estimate: Callable[[Sample], Estimate] = Sample.share
    score_key: str = ""

    def cell(self, samples: Samples, base: Samples | None) -> dict[str, Any]:
        """`base` has the samples of the version that this one is compared with."""
        sample = samples[self.measure]
        if sample.count <= 0:
            return {"note": "no price" if self._lacking(samples) else ""}
        found = self.estimate(sample)
        is_estimated = self.measure == measures.COST and samples[measures.ESTIMATED].count
        cell = {
            "value": marked(self.text(found.value), is_estimated),
            "interval": found.interval and " to ".join(map(self.text, found.interval)),
            "note": self._note(samples),
        }
        if base is not None and base[self.measure].count > 0:
            cell |= self._verdict(found, self.estimate(base[self.measure]))
            if cell.get("tone") and (self._lacking(samples) or self._lacking(base)):
                return cell | {"verdict": "prices are missing", "tone": ""}
        return cell

    def _lacking(self, samples: Samples) -> int:
        return samples[measures.UNPRICED].count if self.measure == measures.COST else 0

    def _note(self, samples: Samples) -> str:
        sample = samples[self.measure]
        if lacking := self._lacking(samples):
            return f"{lacking:,} without a full price"
        if self.text is _percent:
            return f"{sample.total:,.0f} of {sample.count:,}"
        return f"{sample.count:,} score{pluralize(sample.count)}" if self.score_key else ""

    def _verdict(self, found: Estimate, base: Estimate) -> dict[str, str]:
        if self.text(found.value) == self.text(base.value):
            return {}
        match really_differ(found, base):
            case None:
                return {"verdict": "may be chance: too few threads"}
            case False:
                return {"verdict": "may be chance"}
        is_better = (found.value > base.value) == (self.measure == measures.SCORE)
        return _BETTER if is_better else _WORSE


def figures_of_runs(with_cost: bool) -> Iterator[Figure]:
    yield Figure("Failures", measures.FAILURE, {"status__in": ",".join(FAILED)})
    yield Figure("Stops", measures.STOP, {"status__exact": RunStatus.INTERRUPTED.value})
    yield Figure("Rejected approvals", measures.REJECTION, {"worst": "rejections"})
    yield Figure("Median time", measures.TIME, _SLOWEST, _time, lambda times: times.time_at(0.5))
    yield Figure("p95 time", measures.TIME, _SLOWEST, _time, lambda times: times.time_at(0.95))
    if with_cost:
        yield Figure("Cost for a run", measures.COST, {"worst": "cost"}, dollars, Sample.mean)


def figure_of_score(key: str, is_yes_or_no: bool) -> Figure:
    query = {"score": key, "worst": "score"}
    if is_yes_or_no:
        return Figure(key, measures.SCORE, query, score_key=key)
    return Figure(key, measures.SCORE, query, _number, Sample.mean, key)
