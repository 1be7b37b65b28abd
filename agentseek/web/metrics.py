"""The figures behind `/metrics`. All but the open streams are of the whole deployment."""

from collections.abc import Iterator
from dataclasses import dataclass

from django.db.models import Count, Min, Sum
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from agentseek.core import clock
from agentseek.core.config.project import project
from runs.models import Run, RunStatus, Worker
from runs.streaming.hub import hub
from runs.tracing import ledger
from runs.tracing.metrics import families


@dataclass(frozen=True)
class Figures:
    queue_depth: int
    queue_age_seconds: float
    runs: dict[str, int]
    run_retries: int
    open_streams: int
    live_workers: int

    def collect(self) -> Iterator[Metric]:
        for name, meaning in _MEANINGS.items():
            yield GaugeMetricFamily(f"agentseek_{name}", meaning, getattr(self, name))
        runs = GaugeMetricFamily("agentseek_runs", "Stored runs, by status", labels=["status"])
        for status, count in self.runs.items():
            runs.add_metric([status], count)
        yield runs


_MEANINGS = {
    "queue_depth": "Pending runs that are due",
    "queue_age_seconds": "How long the oldest of them has waited",
    "run_retries": "Attempts after the first, over all stored runs",
    "open_streams": "Streams and waits that this process holds open",
    "live_workers": "Processes that execute runs and hold a lease",
}


def measure() -> Figures:
    now = clock.now()
    due = Run.objects.filter(status=RunStatus.PENDING, run_at__lte=now)
    queue = due.aggregate(depth=Count("*"), oldest=Min("run_at"))
    by_status = Run.objects.order_by().values_list("status").annotate(count=Count("*"))
    retried = Run.objects.filter(attempt__gt=1).aggregate(runs=Count("*"), attempts=Sum("attempt"))
    return Figures(
        queue_depth=queue["depth"],
        queue_age_seconds=(now - (queue["oldest"] or now)).total_seconds(),
        runs=dict.fromkeys(RunStatus.values, 0) | dict(by_status),
        run_retries=(retried["attempts"] or 0) - retried["runs"],
        open_streams=len(hub().listeners()),
        live_workers=Worker.objects.live().count(),
    )


class Totals:
    """The counters and histograms, by graph."""

    def collect(self) -> Iterator[Metric]:
        ledger.add_up_in_passing()
        return families(project().graphs)


def as_prometheus(figures: Figures) -> bytes:
    return generate_latest(figures) + generate_latest(Totals())
