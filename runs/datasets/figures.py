"""The figures by which runs are put in order, as expressions for the database."""

from typing import Any

from django.db.models import BigIntegerField, Case, DurationField, F, Func, Value, When
from django.db.models.expressions import Combinable
from django.db.models.fields.json import KT
from django.db.models.functions import Cast, Coalesce, NullIf
from django.db.models.lookups import GreaterThan


class TimeTaken(Func):
    """Only for ordering. Null unless the run has started and ended."""

    template, arg_joiner, output_field = "(%(expressions)s)", " - ", DurationField()

    def __init__(self) -> None:
        super().__init__("ended_at", "started_at")

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        # Django would subtract in Python, a row at a time. SQLite counts whole milliseconds.
        ended, started = (Func(x, function="julianday") for x in self.get_source_expressions())
        milliseconds = Func(ended, started, template="round((%(expressions)s) * 86400000)")
        return milliseconds.as_sql(compiler, connection, arg_joiner=" - ")


def cost() -> Combinable:
    """As `Run.spent_with_children.cost_usd`, in billionths. Null too if no model was called."""
    without_a_price = _total("unknown_calls") + _total("unpriced_calls")
    free = Case(When(GreaterThan(_total("calls"), without_a_price), then=0))
    known = Coalesce(NullIf(_total("cost_nano_usd"), 0), free, output_field=BigIntegerField())
    return Case(When(usage__isnull=True, children_usage__isnull=True, then=None), default=known)


def rejections() -> Combinable:
    return F("rejections")


def _total(count: str) -> Combinable:
    own, below = (
        Coalesce(Cast(KT(f"{column}__{count}"), BigIntegerField()), Value(0, BigIntegerField()))
        for column in ("usage", "children_usage")
    )
    return own + below
