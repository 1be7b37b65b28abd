"""A run that goes on from an earlier one, and so has its settings: an answer, a retry or a fork."""

from typing import Any
from uuid import UUID

from django.db.models import Q

from agentseek.core.access import Caller
from agentseek.core.errors import Conflict
from agentseek.core.schemas import validated
from runs.drafts import Draft
from runs.models import ACTIVE, Run, RunQuerySet
from runs.schemas import RunCreate
from threads.models import Thread

# The key of a run's metadata that names the run it retries.
RETRY_OF = "retry_of"

_INHERITED = (
    *("interrupt_before", "interrupt_after", "durability"),
    *("langsmith_tracer", "webhook", "stream_mode"),
)


def acting_runs(thread_id: UUID) -> RunQuerySet:
    """Newest first, so the first is the one that left the thread as it is."""
    has_acted = Q(status__in=ACTIVE) | ~Q(checkpoint_id="")
    return Run.objects.filter(has_acted, thread_id=thread_id, attempt__gt=0).order_by("-started_at")


def follow_up(
    caller: Caller, thread: Thread, earlier: Run | None, request: dict[str, Any]
) -> Draft:
    """The request's fields, laid over the earlier run's. A copied thread has no earlier run."""
    body = validated(RunCreate, _fields(thread, earlier) | request)
    draft = Draft.of(caller, None if thread.discard_at else thread.pk, body)
    if earlier is None:
        own = {"context": thread.config.get("configurable", {})}
    else:
        own = _own_settings(earlier)
        metadata = {name: value for name, value in earlier.metadata.items() if name != RETRY_OF}
        draft.metadata = metadata | draft.metadata
        draft.kwargs |= {"protocol": True} if earlier.kwargs.get("protocol") else {}
    draft.kwargs |= {kind: settings | draft.kwargs[kind] for kind, settings in own.items()}
    return draft


def _fields(thread: Thread, earlier: Run | None) -> dict[str, Any]:
    if earlier is not None:
        return {name: earlier.kwargs[name] for name in _INHERITED} | {
            "assistant_id": str(earlier.assistant_id),
            "stream_subgraphs": earlier.kwargs["subgraphs"],
            "stream_resumable": earlier.kwargs["resumable"],
        }
    if thread.graph_id is None:
        raise Conflict("The thread has no graph yet.")
    return {"assistant_id": thread.metadata.get("assistant_id") or thread.graph_id}


def _own_settings(run: Run) -> dict[str, dict[str, Any]]:
    """Without those that it took from its assistant, which may have been corrected since."""
    taken = run.kwargs.get("from_assistant", {})
    config = {name: value for name, value in run.kwargs["config"].items() if name != "configurable"}
    return {
        kind: {name: value for name, value in settings.items() if name not in taken.get(kind, ())}
        for kind, settings in (("config", config), ("context", run.kwargs["context"]))
    }
