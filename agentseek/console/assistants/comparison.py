"""An assistant's versions side by side, and those of its graph's code."""

from dataclasses import dataclass
from datetime import UTC, datetime, time
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.http import HttpRequest

from agentseek.console.assistants.figures import figure_of_score, figures_of_runs
from agentseek.console.shared.lists import number_in
from agentseek.console.shared.markup import when
from agentseek.console.shared.money import sees_costs
from agentseek.console.shared.pages import Page
from agentseek.core.db.bridge import bridge
from assistants.models import Assistant
from runs.comparison import totals
from runs.comparison.measures import FAILURE, SCORE
from runs.comparison.totals import Totals
from runs.feedback.schemas import THUMBS
from runs.models import Run

_COLUMNS, _SCORES = 4, 20
_DAYS = {"today": 1, "week": 7, "month": totals.DAYS_KEPT}


class Period(NamedTuple):
    label: str
    # The periods of the totals, and the same for the list of runs.
    stored: list[str]
    query: dict[str, Any]


def comparison(page: Page, request: HttpRequest, assistant: Assistant) -> dict[str, Any] | None:
    """The context of comparison.html, or None for an operator who may not see runs."""
    if not page.sees(request, Run):
        return None
    bridge().call(totals.add_up_before_reading)
    periods = _periods(assistant)
    usual = "rollout" if assistant.is_split else "all"
    name = asked if (asked := request.GET.get("period", "")) in periods else usual
    tables = [Table(page, request, assistant, periods[name], x) for x in totals.DIMENSIONS]
    return {
        "periods": [(x.label, f"?period={key}", key == name) for key, x in periods.items()],
        "is_random": name == "rollout",
        "tables": [table.drawn() for table in tables],
    }


def _periods(assistant: Assistant) -> dict[str, Period]:
    periods = {}
    if number := assistant.rollouts:
        label = "This rollout" if assistant.is_split else "The last rollout"
        periods["rollout"] = Period(label, [totals.rollout_period(number)], {"rollout": number})
    for name, days in _DAYS.items():
        since = datetime.combine(totals.first_day(days), time(), UTC)
        query = {"created_at__gte": since.isoformat()}
        label = f"{days} days" if days > 1 else "Today"
        periods[name] = Period(label, totals.day_periods(days), query)
    return periods | {"all": Period("All time", [totals.ALL_TIME], {})}


@dataclass
class Table:
    page: Page
    request: HttpRequest
    assistant: Assistant
    period: Period
    dimension: str

    @property
    def is_code(self) -> bool:
        return self.dimension == "graph_version"

    def drawn(self) -> dict[str, Any]:
        found = Totals(self.assistant.pk, self.dimension, self.period.stored)
        known = {one["version"]: one for one in self._newest_first(found)}
        base = self._base(list(known))
        skipped = number_in(self.request, f"{self.dimension}_from", 0)
        others = [version for version in known if version != base]
        shown = {base, *others[skipped : skipped + _COLUMNS - 1]}
        versions = [version for version in reversed(known) if version in shown]
        versions = versions if self.is_code else sorted(versions, key=int)
        return {
            "id": self.dimension,
            "is_code": self.is_code,
            "columns": [self._heading(known[x], base) for x in versions],
            **self._rows(found, versions, base),
            "newer": skipped and self._paged(max(skipped - _COLUMNS + 1, 0)),
            "older": others[skipped + _COLUMNS - 1 :] and self._paged(skipped + _COLUMNS - 1),
        }

    def _newest_first(self, found: Totals) -> list[dict[str, Any]]:
        if self.is_code:
            return list(found.versions().order_by("-last", "-first"))
        live = self.assistant.rollout_version, self.assistant.version

        def rank(one: dict[str, Any]) -> tuple[bool, int]:
            return int(one["version"]) in live, int(one["version"])

        return sorted(found.versions(), key=rank, reverse=True)

    def _base(self, versions: list[str]) -> str | None:
        """The version that the others are held against: by default, the one before the change."""
        if (asked := self.request.GET.get(self.dimension)) in versions:
            return asked
        latest = str(self.assistant.version)
        if not self.is_code and self.assistant.rollout and latest in versions:
            return latest
        newest = versions[:2] if self.is_code else sorted(versions[:2], key=int, reverse=True)
        return newest[-1] if newest else None

    def _heading(self, known: dict[str, Any], base: str | None) -> dict[str, Any]:
        version, assistant = known["version"], self.assistant
        roles = {str(assistant.version): "in use", str(assistant.rollout_version): "rolling out"}
        return {
            "version": version[:8] if self.is_code else version,
            "role": "" if self.is_code else roles.get(version, ""),
            "last_ran": when(known["last"]),
            "as_base": version != base and self._address(**{self.dimension: version}),
        }

    def _rows(self, found: Totals, versions: list[str], base: str | None) -> dict[str, Any]:
        skipped = number_in(self.request, "scores_from", 0)
        keys = list(found.score_keys(versions, first=THUMBS)[skipped : skipped + _SCORES + 1])
        samples = found.samples(versions, keys[:_SCORES])
        figures = list(figures_of_runs(sees_costs(self.request)))
        for key in sorted(keys[:_SCORES]):
            is_yes_or_no = all(samples[x, key][SCORE].is_yes_or_no for x in versions)
            figures.append(figure_of_score(key, is_yes_or_no))
        counts = [
            {"value": f"{samples[x, ''][FAILURE].count:,}", "url": self._runs(x, {})}
            for x in versions
        ]
        rows: list[dict[str, Any]] = [{"label": "Runs", "cells": counts}]
        for figure in figures:
            key, cells = figure.score_key, []
            for version in versions:
                against = samples[base, key] if base and version != base else None
                link = {"url": self._runs(version, figure.query)}
                cells.append(figure.cell(samples[version, key], against) | link)
            rows.append({"label": figure.label, "is_score": bool(key), "cells": cells})
        more = len(keys) > _SCORES and self._address(scores_from=str(skipped + _SCORES))
        return {"rows": rows, "more_scores": more}

    def _runs(self, version: str, query: dict[str, str]) -> str:
        own = {"assistant": self.assistant.pk, self.dimension: version}
        return self.page.list_url(Run, **own, **self.period.query, **query)

    def _paged(self, skipped: int) -> str:
        return self._address(**{f"{self.dimension}_from": str(skipped)})

    def _address(self, **changes: str) -> str:
        return f"?{urlencode(self.request.GET.dict() | changes)}#as-{self.dimension}"
