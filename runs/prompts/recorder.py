"""Watching an attempt's calls, and saving them with whatever the writer commits next."""

import asyncio
import logging
import threading
from contextvars import Context, copy_context
from functools import cache
from typing import Any, Self
from uuid import UUID

from django.db import connections

from agentseek.core import clock
from agentseek.core.db import sql
from agentseek.core.db.bridge import db
from agentseek.core.db.pipeline import current_pipeline
from agentseek.core.db.sealed_fields import own_customer, seal_for
from agentseek.core.db.writer import Fence, Operation, writer
from agentseek.core.secrets.known import is_serving
from runs.models import Run
from runs.prompts import snapshots
from runs.prompts.models import PromptPage
from runs.prompts.snapshots import Snapshot
from runs.prompts.volumes import Volume, newest_volume, remembered
from runs.tracing.spans import Span

logger = logging.getLogger("agentseek.tracing")

# An attempt's first call is saved at once. Any other waits this long for more to share its page,
# since both databases waste room on rows of a few KB, and each costs the writer two statements.
_SAVE_SECONDS = 1
# How long an ending waits to learn what its thread has stored, before it stores all of it again.
_LOADING_SECONDS = 2
# While this much waits for the database, further calls are not kept.
_MOST_UNSAVED_BYTES = 128 * 1024 * 1024
_COLUMNS = (
    *("thread_id", "number", "volume", "run_id", "attempt"),
    *("first_span", "last_span", "created_at", "data"),
)


class PromptRecorder:
    """A `Watcher`. Needs a running event loop to be made. Any thread may then call it."""

    def __init__(self, run: Run, fence: Fence) -> None:
        self.run, self._fence = run, fence
        self._loop, self._lock = asyncio.get_running_loop(), threading.Lock()
        # The run's context, in which its credentials are known.
        self.context = Context()
        # None until it has been read. From then on, only the writer changes it.
        self.volume: Volume | None = None
        self._loading: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        # The operation that still takes snapshots, and all that have not been committed.
        self._next: SavePrompts | None = None
        self._unsaved: list[SavePrompts] = []
        self._has_calls = self._is_closed = False

    def begin(self) -> None:
        """In the run's context. A call may come from a thread of the project's, which lacks it."""
        self.context = copy_context()

    def began(self, span: Span, given: Any, started: dict[str, Any]) -> None:
        if span.number is None or self._is_closed:
            return
        if is_serving():
            # A graph's factory adds to the credentials that are known.
            self.context = copy_context()
        if span.kind == "model":
            line = snapshots.line_of(span, started)
            self._add(snapshots.of_model_start(span.number, line, given, started))
        else:
            self._add(snapshots.of_tool_start(span.number, given))

    def ended(self, span: Span, result: Any) -> None:
        if span.number is None or self._is_closed:
            return
        if span.kind == "tool":
            self._add(snapshots.of_tool_end(span.number, result))
        elif result is not None:
            self._add(snapshots.of_model_end(span.number, result))

    async def close(self) -> None:
        """Before the attempt's last write, so that all calls are committed with it."""
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
        if self._has_calls and self.volume is None:
            self._begin_loading()
            assert self._loading is not None
            await asyncio.wait([self._loading], timeout=_LOADING_SECONDS)
            self._loading.cancel()
            self.volume = self.volume or Volume()
        self._save()

    def save_again(self, fence: Fence) -> None:
        """After the database refused one of the run's writes, and with it all the later ones."""
        with self._lock:
            # The volume counts on pieces that were never saved.
            self.volume = Volume()
            again = [SavePrompts(self, x.snapshots) for x in self._unsaved]
            self._unsaved, self._next = [], None
        for operation in again:
            writer().post(operation.behind(fence))

    def finish_taking(self, operation: "SavePrompts") -> None:
        with self._lock:
            if self._next is operation:
                self._next = None

    def note_saved(self, operation: "SavePrompts") -> None:
        with self._lock:
            self._unsaved = [x for x in self._unsaved if x is not operation]

    def _add(self, snapshot: Snapshot) -> None:
        with self._lock:
            if sum(x.held_bytes for x in self._unsaved) > _MOST_UNSAVED_BYTES:
                logger.warning("A call is not kept, since too much waits for the database")
                return
            is_first, self._has_calls = not self._has_calls, True
            if is_new := self._next is None:
                self._next = SavePrompts(self, [])
                self._unsaved.append(self._next)
            self._next.add(snapshot)
        if is_first and self.run.seq_base == 0 and self.run.attempt == 1:
            # The thread has had no run.
            self.volume = Volume()
            self._save()
        elif is_first:
            self._loop.call_soon_threadsafe(self._begin_loading, context=self.context.copy())
        elif is_new:
            self._loop.call_soon_threadsafe(self._save_later)

    def _save_later(self) -> None:
        if not self._is_closed:
            self._timer = self._loop.call_later(_SAVE_SECONDS, self._save)

    def _begin_loading(self) -> None:
        self._loading = self._loading or self._loop.create_task(self._load())

    async def _load(self) -> None:
        """Beside the first call, so that no step waits for it."""
        try:
            volume = await db(newest_volume, self.run.thread_id)
        except Exception as error:
            logger.warning("The thread's earlier calls could not be read: %s", error)
            volume = Volume()
        # One customer's calls must still open when another's key is gone.
        self.volume = volume if volume.customer == own_customer(self.run) else Volume()
        self._save()

    def _save(self) -> None:
        with self._lock:
            if self.volume and self._next and self._next.fence is None:
                self._next.weigh(self.volume)
                writer().post(self._next.behind(self._fence))


class SavePrompts(Operation[None]):
    """One page, of all calls up to the time of the commit. Only a long silence forces a commit."""

    linger = 5.0

    def __init__(self, recorder: PromptRecorder, taken: list[Snapshot]) -> None:
        self.recorder, self.held_bytes = recorder, 0
        self.snapshots: list[Snapshot] = []
        self._values: dict[bytes, bytes] = {}
        # Once the page is written: its row, its volume, and the number of the page before it.
        self._row: tuple[Any, ...] | None = None
        self._volume: Volume | None = None
        self._follows = 0
        for snapshot in taken:
            self.add(snapshot)

    def add(self, snapshot: Snapshot) -> None:
        """Calls side by side are mostly sent the same messages, which are then held once."""
        volume, values = self.recorder.volume, snapshot.values
        for digest, data in values.items():
            if digest in self._values:
                values[digest] = self._values[digest]
                continue
            self._values[digest] = data
            self.held_bytes += len(data)
            if volume and self.fence and digest not in volume:
                self.size += len(data)
        self.snapshots.append(snapshot)

    def weigh(self, volume: Volume) -> None:
        """Only what is new counts, or the writer would set each turn of a long chat aside."""
        self.size = sum(len(data) for digest, data in self._values.items() if digest not in volume)

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        for operation in batch:
            if operation._volume is None:
                operation._write(alias)
        written = [x for x in batch if x._row]
        here = {x._key(x._row[1]) for x in written if x._row and x._row[1] != x._follows}
        missing = _missing(alias, {x._key(x._follows) for x in written if x._follows} - here)
        # A deletion has changed these volumes, so they may lack what the pages build on.
        broken = {volume_id for _, _, volume_id in missing}
        for operation in written:
            if operation._volume and operation._volume.id in broken:
                if operation.recorder.volume is operation._volume:
                    operation.recorder.volume = Volume()
                operation._write(alias)
        rows = {x._row[:2]: x._row for x in batch if x._row}
        sql.insert(alias, PromptPage._meta.db_table, _COLUMNS, [*rows.values()], _COLUMNS[:2])

    @classmethod
    def committed(cls, batch: list[Self]) -> None:
        for operation in batch:
            operation.recorder.note_saved(operation)
            if operation._row and operation._volume:
                remembered().keep(operation.recorder.run.thread_id, operation._volume)

    def _key(self, number: int) -> tuple[UUID, int, int]:
        assert self._volume is not None
        return self.recorder.run.thread_id, number, self._volume.id

    def _write(self, alias: str) -> None:
        recorder, run = self.recorder, self.recorder.run
        recorder.finish_taking(self)
        if recorder.volume is None or recorder.volume.is_full:
            recorder.volume = Volume()
        self._volume = volume = recorder.volume
        self._follows, volume.customer = volume.last, own_customer(run)
        # With a row for each commit, half of SQLite's blocks can stay empty. Postgres would keep
        # each version of a row until its next vacuum.
        may_extend = connections[alias].vendor == "sqlite"
        try:
            page = recorder.context.copy().run(volume.write, self.snapshots, may_extend)
            data = seal_for(run, PromptPage.data.field.purpose, page.packed())
        except Exception:
            # An error here would fail the run.
            logger.exception("What a model or a tool was sent could not be kept")
            recorder.volume, self._row = Volume(), None
            return
        spans = [entry.span for entry in page.entries]
        now = connections[alias].ops.adapt_datetimefield_value(clock.now())
        place = run.thread_id.hex, volume.last, volume.id, run.pk.hex, run.attempt
        self._row = (*place, min(spans), max(spans), now, data)


def _missing(alias: str, pages: set[tuple[UUID, int, int]]) -> set[tuple[UUID, int, int]]:
    """Of these pages, each a thread's id, a number and a volume. The fences lock their threads."""
    pipeline, missing = current_pipeline(connections[alias]), set()
    for thread_id, number, volume_id in pages:
        query, parameters = _finding_a_page(alias), [number, thread_id.hex, volume_id]
        if pipeline and pipeline.may_expect:
            # If the page is gone the transaction fails, and the writer's next try asks.
            pipeline.expect(f"SELECT EXISTS ({query})", parameters)
        elif not sql.execute(alias, query, parameters):
            missing.add((thread_id, number, volume_id))
    return missing


@cache
def _finding_a_page(alias: str) -> str:
    """Compiling the query would cost more than all the rest of saving a page."""
    page = PromptPage.objects.filter(number=1).filter(thread_id=UUID(int=1)).filter(volume=1)
    return page.values("number").query.get_compiler(alias).as_sql()[0]
