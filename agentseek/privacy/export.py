"""Someone's belongings as one JSON object, in the forms that the API gives them."""

from collections.abc import Iterator
from typing import IO, Any

from django.db.models import Q, QuerySet

from agentseek.core.encoding import write_json
from agentseek.core.labels import label
from agentseek.privacy import feedback
from agentseek.privacy.belongings import Belongings, in_batches
from agentseek.store.models import items
from assistants.models import Assistant
from runs.crons.models import Cron
from runs.prompts.reading import exported_calls
from runs.tracing import ledger
from runs.tracing.models import DailyUsage
from threads.exports import checkpoints_with_writes
from threads.models import Thread


def export(found: Belongings, file: IO[bytes]) -> None:
    """Only one thread's state is in memory at a time."""
    stored = (x for some in in_batches(found.store_items) for x in items().filter(some).exported())
    lists = {
        "threads": map(_thread_json, _rows(Thread.objects.light(), found.threads)),
        "assistants": map(_assistant_json, _rows(Assistant.objects.all(), found.assistants)),
        "crons": (cron.as_json() for cron in _rows(Cron.objects.all(), found.crons)),
        "store_items": stored,
        "feedback": feedback.exported(found),
        "usage": _usage(found),
    }
    write_json(file, lists)


def _rows(rows: QuerySet[Any], ids: list[Any]) -> Iterator[Any]:
    for some in in_batches(ids):
        batch = list(rows.filter(some).order_by("-created_at"))
        while batch:
            yield batch.pop()


def _thread_json(thread: Thread) -> dict[str, Any]:
    runs = thread.runs.defer("secrets").order_by("created_at", "pk").iterator(20)
    return thread.as_json() | {
        "runs": (run.as_json() for run in runs),
        "waits": (wait.as_json() for wait in thread.waits.with_wake_ups().order_by("pk")),
        "events": ({"name": x.name, "data": x.data} for x in thread.kept_events.order_by("pk")),
        "checkpoints": checkpoints_with_writes(thread.pk),
        "calls": exported_calls(thread.pk),
    }


def _assistant_json(assistant: Assistant) -> dict[str, Any]:
    versions = [version.as_json() for version in assistant.versions.order_by("version")]
    return assistant.as_json() | {"versions": versions}


def _usage(found: Belongings) -> Iterator[dict[str, Any]]:
    # The usage of a tenant's members is all the tenant's, so one user's name is enough.
    whose = Q(user__in=[label(x) for x in found.users[:1]]) | Q(tenant__in=found.tenants)
    rows = DailyUsage.objects.filter(whose)
    for group, usage in ledger.grouped(rows, ["day", "user", "graph_id", "model"]):
        yield group | usage.as_json()
