"""Reading one run's thread as it was saved. Only what needs the graph opens it."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from asgiref.sync import async_to_sync
from django.db.models import QuerySet
from langchain_core.utils.iter import batch_iterate
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.constants import END

from agentseek.core.auth.access import SERVER
from agentseek.core.compat.checkpoint import DELTA_SNAPSHOT_TYPES, TRANSCRIPT_TYPES, is_state
from agentseek.core.config.options import options
from agentseek.core.db.bridge import db
from agentseek.core.errors import Gone
from assistants.graphs import Graph
from checkpoints.codec import Codec
from checkpoints.models import Checkpoint, Write
from checkpoints.reader import Reader, Selection, retry_if_deleted
from checkpoints.recent import Recent
from checkpoints.tables import Place
from runs.datasets.chats import Chat, chat_in
from runs.models import Run
from runs.results import output_of_run
from threads.models import Thread
from threads.state import state_of, thread_graph

MESSAGES = "messages"
# What an `@entrypoint` has saved for its next run.
_PREVIOUS = "__previous__"
# How many states are in memory at a time.
_AT_ONCE = 8


class Step(NamedTuple):
    chat: Chat
    # The names of the state's other keys that have a value.
    others: list[str]


class Saved:
    def __init__(self, run: Run, serde: SerializerProtocol) -> None:
        self._run, self._thread_id, self._serde = run, str(run.thread_id), serde

    def checkpoints(self) -> QuerySet[Checkpoint]:
        return Checkpoint.objects.filter(thread_id=self._thread_id)

    def writes(self, place: Place) -> QuerySet[Write]:
        at = {"scope": place.scope, "checkpoint_id": place.checkpoint_id}
        rows = Write.objects.filter(thread_id=self._thread_id, **at).exclude(value=None)
        return rows.order_by("task_path", "task_id", "idx")

    def place(self, checkpoint_id: str, namespace: str = "") -> Place:
        return Place(self._thread_id, namespace, checkpoint_id)

    def values_of(self, writes: QuerySet[Write]) -> list[Any]:
        ids = list(writes.values_list("pk", flat=True))
        found = self._reader().written_values(ids)
        return [found[key] for key in ids]

    def steps(self, checkpoint_ids: Sequence[str], namespace: str = "") -> Iterator[Step]:
        """The state at each of these checkpoints, which are in order."""
        for some in batch_iterate(_AT_ONCE, checkpoint_ids):
            found = self._tuples(some, namespace)
            replayed = [x for x in found if _needs_graph(x)]
            chats = async_to_sync(self._replay)(replayed) if replayed else {}
            for saved in found:
                values, key = saved.checkpoint["channel_values"], saved.checkpoint["id"]
                holders = (values[x] for x in (MESSAGES, _PREVIOUS, "__root__") if x in values)
                chat = chats[key] if key in chats else next(map(chat_in, holders), [])
                names = [x for x in values if is_state(x) or x in (END, "__root__")]
                replays = saved.metadata.get("counters_since_delta_snapshot") or ()
                yield Step(chat, [x for x in (*names, *replays) if x != MESSAGES or not chat])

    def output(self, checkpoint_id: str) -> Any:
        return async_to_sync(self._output)(checkpoint_id)

    def _tuples(self, ids: list[str], namespace: str) -> list[CheckpointTuple]:
        # A run's checkpoints are neighbours, so one statement usually finds them all.
        reader = self._reader()
        page = Selection(self.place("", namespace), before=f"{ids[-1]}0", limit=len(ids))
        near = {x.checkpoint["id"]: x for x in retry_if_deleted(reader.page, page)}
        found = [near.get(x) or reader.checkpoint(self.place(x, namespace)) for x in ids]
        if None in found:
            raise Gone("Its checkpoints were deleted during the export.")
        return list(filter(None, found))

    def _reader(self) -> Reader:
        alias = options().database
        return Reader(alias, Codec(self._serde, alias), Recent())

    async def _replay(self, checkpoints: list[CheckpointTuple]) -> dict[str, Chat]:
        async with self._graph() as graph:
            states = {x.checkpoint["id"]: await state_of(graph, x.config) for x in checkpoints}
        return {key: chat_in(state.values) for key, state in states.items()}

    async def _output(self, checkpoint_id: str) -> Any:
        async with self._graph() as graph:
            state = await state_of(graph, self.place(checkpoint_id).config())
            return await output_of_run(graph, state._replace(interrupts=()), self._run)

    @asynccontextmanager
    async def _graph(self) -> AsyncIterator[Graph]:
        run = self._run
        thread = await db(Thread.objects.light().find, run.thread_id)
        # A later run may have pointed the thread at another graph, or at other settings.
        thread.metadata |= {"graph_id": run.graph_id, "assistant_id": str(run.assistant_id)}
        thread.config = {"configurable": run.spec.context}
        async with thread_graph(SERVER, thread) as graph:
            yield graph


def _needs_graph(saved: CheckpointTuple) -> bool:
    """Some kinds of channel are stored as their writes, which only the graph's reducer adds up."""
    values = saved.checkpoint["channel_values"]
    if MESSAGES not in values:
        return MESSAGES in saved.checkpoint["channel_versions"]
    return isinstance(values[MESSAGES], DELTA_SNAPSHOT_TYPES + TRANSCRIPT_TYPES)
