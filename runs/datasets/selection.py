"""Which runs, and in what order. The admin's list and `exportruns` take the same filters."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Exists, F, Min, OuterRef, Q, QuerySet
from django.db.models.lookups import GreaterThan, LessThan
from django.utils import timezone

from agentseek.core import clock
from agentseek.core.encoding import column_text
from agentseek.core.errors import Invalid
from runs.datasets import figures
from runs.feedback.models import Feedback
from runs.models import Run, RunStatus

HOURS = {"hour": 1, "day": 24, "week": 7 * 24, "month": 30 * 24}
ORDERS = {
    "time": "slowest first",
    "cost": "dearest first",
    "rejections": "most rejections first",
    "score": "lowest score first",
}
_FIGURES: dict[str, Callable[[], Any]] = {
    "time": figures.TimeTaken,
    "cost": figures.cost,
    "rejections": figures.rejections,
}
_BOUNDS = {"score_below": LessThan, "score_above": GreaterThan}
_MOST_LISTED = 20
_MANY_SCORES = 10_000

_uuid, _score = forms.UUIDField().clean, forms.FloatField().clean
_number = forms.IntegerField(min_value=0, max_value=2**31 - 1).clean
_key = forms.CharField(strip=False).clean


def _one_of(*names: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in names:
            raise ValidationError(f"It is one of: {', '.join(names)}.")
        return text

    return parse


def _several(parse: Callable[[str], str]) -> Callable[[str], list[str]]:
    def parse_each(text: str) -> list[str]:
        if text.count(",") >= _MOST_LISTED:
            raise ValidationError(f"Give at most {_MOST_LISTED}.")
        return [parse(one) for one in text.split(",")]

    return parse_each


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else timezone.make_aware(moment)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValidationError("Give a time such as 2030-01-31 or 2030-01-31T09:00Z.") from None


@dataclass(frozen=True)
class Filter:
    # The command's option. None if another filter's option does the same.
    option: str | None
    parse: Callable[[str], Any]
    # How a run is described, with `{}` for the value.
    words: str
    # Without it, the filter's name is the ORM's lookup.
    matching: Callable[[Any], Q] | None = None


def _within(period: str) -> Q:
    return Q(created_at__gte=clock.now() - timedelta(hours=HOURS[period]))


def _elsewhere(_: Any) -> Q:
    return Q()


_status = _one_of(*RunStatus.values)
# By their names in the list's address.
FILTERS = {
    "graph": Filter("--graph", str, "of the graph {}", lambda x: Q(graph_id=x)),
    "assistant": Filter("--assistant", _uuid, "of the assistant {}"),
    "assistant_version": Filter("--assistant-version", _number, "at the assistant's version {}"),
    "graph_version": Filter("--graph-version", str, "on the code {}"),
    "rollout": Filter("--rollout", _number, "in rollout {}", lambda x: Q(rollout=x or None)),
    "thread": Filter("--thread", _uuid, "in the thread {}"),
    "parent_run": Filter("--parent-run", _uuid, "started by the run {}"),
    "tenant": Filter("--tenant", str, "of the tenant {}"),
    "worker": Filter("--worker", str, "on the worker {}"),
    "status__exact": Filter(None, _status, "with the status {}"),
    "status__in": Filter("--status", _several(_status), "with the status {}"),
    "cancel_reason__in": Filter("--cancel-reason", _several(str), "cancelled as {}"),
    "within": Filter("--within", _one_of(*HOURS), "created in the last {}", _within),
    "created_at__gte": Filter("--since", _moment, "created since {}"),
    "created_at__lt": Filter("--before", _moment, "created before {}"),
    "run_at__lte": Filter("--due-by", _moment, "due by {}"),
    "score": Filter("--score", _key, "with a score for {}", _elsewhere),
    "score_below": Filter("--score-below", _score, "scored below {}", _elsewhere),
    "score_above": Filter("--score-above", _score, "scored above {}", _elsewhere),
    "worst": Filter("--worst", _one_of(*ORDERS), "worst first by {}", _elsewhere),
}


@dataclass(frozen=True)
class Selection:
    # By the names of `FILTERS`, and in their order.
    values: Mapping[str, Any]

    @classmethod
    def parse(cls, given: Mapping[str, str], named: Callable[[str], Any] = str) -> Self:
        """`named` gives what the user calls a filter, for an error."""
        values = {}
        for name in (x for x in FILTERS if x in given):
            try:
                if column_text(given[name]) != given[name]:
                    raise ValidationError("It has a character that no run can have.")
                values[name] = FILTERS[name].parse(given[name])
            except ValidationError as error:
                reason = error.messages[0] if given[name] else "It needs a value."
                raise Invalid(f"{named(name)} cannot be {given[name][:80]!r}. {reason}") from None
        for name, value in values.items():
            if (name in _BOUNDS or (name, value) == ("worst", "score")) and "score" not in values:
                raise Invalid(f"{named(name)} needs {named('score')}, the key of the score.")
        return cls(values)

    @property
    def worst(self) -> str | None:
        return self.values.get("worst")

    def words(self) -> dict[str, str]:
        """A phrase for each filter, to follow "Runs"."""
        said = {name: FILTERS[name].words.format(_text(x)) for name, x in self.values.items()}
        said |= {"rollout": "in no rollout"} if self.values.get("rollout") == 0 else {}
        return said | ({"worst": ORDERS[self.worst]} if self.worst else {})

    def scores(self) -> QuerySet[Feedback]:
        """The feedback that the filters ask for, of any run."""
        return Feedback.objects.filter(self._of_feedback(""))

    def apply(self, runs: QuerySet[Run]) -> QuerySet[Run]:
        """The worst first, or else the newest. A run with several scores counts as its lowest."""
        for name, value in self.values.items():
            matching = FILTERS[name].matching
            runs = runs.filter(matching(value) if matching else Q((name, value)))
        order = []
        if self.worst == "score":
            runs = runs.filter(self._of_feedback("feedback__"))
            runs = runs.annotate(figure=Min("feedback__score"))
            order = [F("figure").asc(nulls_last=True)]
        elif "score" in self.values and self._has_many_scores():
            # With IN, SQLite would read the run of every score, and not stop at the newest few.
            runs = runs.filter(Exists(self.scores().filter(run=OuterRef("pk"))))
        elif "score" in self.values:
            runs = runs.filter(pk__in=self.scores().values("run_id"))
        if self.worst in _FIGURES:
            runs = runs.filter(rejections__gt=0) if self.worst == "rejections" else runs
            order = [_FIGURES[self.worst]().desc(nulls_last=True)]
        return runs.order_by(*order, "-created_at", "-pk")

    def tied_for_worst(self) -> Self | None:
        """Thumbs have two scores, so the worst runs are just the newest with the lower one.

        This selects those, and is far quicker than ordering all. None unless many are tied.
        """
        if self.worst != "score":
            return None
        if (lowest := self.scores().aggregate(lowest=Min("score"))["lowest"]) is None:
            return None
        others = {name: value for name, value in self.values.items() if name != "worst"}
        tied = type(self)(others | {"score_below": math.nextafter(lowest, math.inf)})
        return tied if tied._has_many_scores() else None

    def _has_many_scores(self) -> bool:
        return self.scores()[_MANY_SCORES:].exists()

    def _of_feedback(self, prefix: str) -> Q:
        # Without the sum, SQLite would look for each run's score in an index of all the scores.
        score = F(f"{prefix}score") + 0.0
        bounds = [x(score, self.values[name]) for name, x in _BOUNDS.items() if name in self.values]
        return Q((f"{prefix}key", self.values["score"]), *bounds)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return " or ".join(map(_text, value))
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S %Z}"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value) or '""'
