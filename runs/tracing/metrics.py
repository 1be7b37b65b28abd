"""The counters and histograms of `/metrics`. All workers share them, in the database."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from itertools import accumulate
from typing import Any

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from agentseek.core.config.options import options
from agentseek.core.db import sql
from runs.ending import Ending
from runs.models import ACTIVE, RunStatus
from runs.tracing.models import MetricCounter, RunOutcome

_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
_BOUNDS = (*(str(float(bound)) for bound in _BUCKETS), "+Inf")
_SUM = "sum"
_TOKEN_TYPES = ("input", "output", "cached", "reasoning")
_ESTIMATED_TYPES = ("input", "output")
_HISTOGRAMS = {
    "queue_wait": "From when a run was due to its first start, of the runs that have ended",
    "run_duration": "From a run's first start to its end",
    "time_to_first_token": "From a streamed model call's start to its first token",
}
# Each with its meaning, and the name and the values of its second label.
_COUNTERS = {
    "run_outcomes": ("Runs that have ended", "status", sorted({*RunStatus.values} - {*ACTIVE})),
    "tokens": ("Tokens of model calls", "type", _TOKEN_TYPES),
    "estimated_tokens": ("Those of the tokens that are an estimate", "type", _ESTIMATED_TYPES),
}

# For a counter's name, graph and part, what to add to it.
Increments = defaultdict[tuple[str, str, str], float]


def record_outcomes(endings: Iterable[Ending], now: datetime) -> None:
    rows = []
    for run, status in ((ending.run, ending.status) for ending in endings):
        start = run.started_at
        waited = start and max((start - run.run_at).total_seconds(), 0)
        rows.append((run.graph_id, status, waited, start and max((now - start).total_seconds(), 0)))
    columns = "graph_id", "status", "wait_seconds", "run_seconds"
    sql.insert(options().database, RunOutcome._meta.db_table, columns, rows)


def increments(
    calls: Iterable[Mapping[str, Any]], outcomes: Iterable[Mapping[str, Any]]
) -> dict[tuple[str, str, str], dict[str, float]]:
    added: Increments = defaultdict(float)
    for call in calls:
        for kind in _TOKEN_TYPES:
            added["tokens", call["graph_id"], kind] += call[f"{kind}_tokens"]
        for kind in _ESTIMATED_TYPES if call["estimated_calls"] else ():
            added["estimated_tokens", call["graph_id"], kind] += call[f"{kind}_tokens"]
        _observe(added, "time_to_first_token", call["graph_id"], call["first_token_seconds"])
    for outcome in outcomes:
        added["run_outcomes", outcome["graph_id"], outcome["status"]] += 1
        _observe(added, "queue_wait", outcome["graph_id"], outcome["wait_seconds"])
        _observe(added, "run_duration", outcome["graph_id"], outcome["run_seconds"])
    # A call that ends late takes back its estimate. Prometheus would read a fall as a restart.
    return {key: {"value": max(amount, 0)} for key, amount in added.items()}


def families(graph_ids: Collection[str]) -> Iterator[Metric]:
    """These graphs start at zero, or Prometheus would miss the first rise of each series."""
    rows = MetricCounter.objects.exclude(name="").values_list("name", "graph_id", "part", "value")
    values = defaultdict(float, {row[:3]: row[3] for row in rows})
    graphs = sorted({*graph_ids, *(graph_id for _, graph_id, _ in values)})
    for name, meaning in _HISTOGRAMS.items():
        histogram = HistogramMetricFamily(f"agentseek_{name}_seconds", meaning, labels=["graph_id"])
        for graph in graphs:
            counts = accumulate(values[name, graph, bound] for bound in _BOUNDS)
            buckets = list(zip(_BOUNDS, counts, strict=True))
            histogram.add_metric([graph], buckets, values[name, graph, _SUM])
        yield histogram
    for name, (meaning, label, parts) in _COUNTERS.items():
        counter = CounterMetricFamily(f"agentseek_{name}", meaning, labels=["graph_id", label])
        for graph in graphs:
            for part in parts:
                counter.add_metric([graph, part], values[name, graph, part])
        yield counter


def _observe(added: Increments, name: str, graph_id: str, seconds: float | None) -> None:
    if seconds is not None:
        added[name, graph_id, _BOUNDS[bisect_left(_BUCKETS, seconds)]] += 1
        added[name, graph_id, _SUM] += max(seconds, 0)
