"""The responses that follow a run or a thread."""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import suppress
from datetime import datetime
from uuid import UUID

from django.db.models import Q

from agentseek.core.auth.access import Caller
from agentseek.core.auth.authentication import has_credentials
from agentseek.core.db.bridge import db
from agentseek.core.encoding import describe_error, dumps
from agentseek.core.errors import Gone, Invalid, RequestError
from agentseek.core.http.responses import Identify, LiveResponse, OnClose, Request, identifier
from runs import service
from runs.models import Run, RunQuerySet
from runs.results import output_of, wait_for_result
from runs.streaming import log
from runs.streaming.frames import END, Frame, encode, server_sent
from runs.streaming.hub import Listener
from runs.streaming.readers import RunReader, ThreadReader, expired
from threads import service as threads
from threads.models import Thread, missing_thread
from threads.snapshots import state_json
from threads.state import at, read_state, state_of, thread_graph

_ALWAYS_SENT = ("metadata", "error", "feedback")


def run_path(run: Run, with_thread: bool = True) -> str:
    return f"/threads/{run.thread_id}/runs/{run.pk}" if with_thread else f"/runs/{run.pk}"


def run_events(
    reader: RunReader,
    path: str,
    next_id: int = 0,
    modes: Collection[str] = (),
    cancels: RunQuerySet | None = None,
    if_expired: Callable[[], Awaitable[bytes]] | None = None,
) -> LiveResponse:
    """`cancels` is the run, if the client wants it cancelled when it leaves."""

    async def chunks() -> AsyncGenerator[bytes]:
        try:
            async for frames in reader.frames(next_id):
                if shown := [x for x in frames if _mode_of(x) in wanted] if modes else frames:
                    yield server_sent((frame.text, frame.id) for frame in shown)
        except Gone as error:
            if if_expired and not reader.next_id:
                yield await if_expired()
            else:
                yield encode("error", dumps(describe_error(error))) + b"\n\n"

    # The JS SDK calls both kinds of message event "messages".
    wanted = {*modes, *_ALWAYS_SENT, *(["messages-tuple"] if "messages" in modes else [])}
    headers = {"Content-Location": path, "Location": f"{path}/stream"}
    return LiveResponse(chunks(), headers=headers, on_close=closer(reader, cancels))


def run_result(
    caller: Caller, reader: RunReader, path: str, cancels: RunQuerySet | None = None
) -> LiveResponse:
    async def chunks() -> AsyncGenerator[bytes]:
        yield await wait_for_result(caller, reader)

    headers = {"Content-Location": path, "Location": f"{path}/join"}
    return LiveResponse(chunks(), "application/json", headers, closer(reader, cancels))


async def first_unseen(run: Run, last_event_id: str | None) -> int:
    """The id to replay from. With no id, or one that the run never gave, that is its start."""
    after = event_number(last_event_id) if last_event_id else -1
    # An ended run's last event is the one that no client sees.
    shown = await db(log.count_logged, run) if run.is_active else max(run.event_count - 1, 0)
    next_id = after + 1 if after < shown else 0
    if run.is_active or run.log_expires_at or next_id == shown:
        return next_id
    if not last_event_id:
        return shown
    if after < 0:
        # The stream itself tells of the gap, since a page that rejoins cannot deal with a 410.
        return 0
    raise expired(run)


async def gap_events(caller: Caller, run: Run, modes: Collection[str]) -> bytes:
    """What stands in for a log that has expired: a `gap`, and where the thread is now."""
    events = [encode("gap", dumps({"reason": "expired"}))]
    thread = await db(Thread.objects.light().filter(pk=run.thread_id).first)
    if thread and "values" in run.spec.stream_mode and (not modes or "values" in modes):
        # The graph may be gone. The client then has the gap, and reads the thread itself.
        with suppress(RequestError):
            async with thread_graph(caller, thread) as graph:
                state = await state_of(graph, at(thread.pk))
                events.append(encode("values", dumps(output_of(graph, state))))
    if run.error:
        events.append(encode("error", dumps(run.error)))
    return b"".join(event + b"\n\n" for event in events)


class ThreadAccess:
    """A stream may outlive its caller's credentials, and the caller's right to read the thread.

    Also, anyone may create a thread with the id that the caller waits on, or delete the thread and
    make it again. So a stream checks again before it sends each run's events, and now and then.
    """

    def __init__(self, caller: Caller, identify: Identify, thread_id: UUID) -> None:
        self.caller, self._identify, self.thread_id = caller, identify, thread_id
        # Tells the thread from a later one with its id. None while the stream waits for the thread.
        self.created_at: datetime | None = None

    def reader(self) -> ThreadReader:
        return ThreadReader(self.thread_id, rechecks=has_credentials(self.caller))

    async def check(self, run: RunQuerySet | None = None) -> Run | None:
        """Raises RequestError unless the caller may go on. Returns the row of `run`, if any."""
        allowed = await threads.permitted(self.caller, "read", self.thread_id)
        return await db(self._check, allowed, run)

    async def check_again(self, run: RunQuerySet | None = None) -> Run | None:
        self.caller = await self._identify()
        return await self.check(run)

    def _check(self, allowed: Q, run: RunQuerySet | None) -> Run | None:
        thread = Thread.objects.kept().filter(pk=self.thread_id)
        if self.created_at is None and run is None and not thread.exists():
            return None
        created_at = thread.filter(allowed).values_list("created_at", flat=True).first()
        if created_at is None or self.created_at not in (None, created_at):
            raise missing_thread(self.thread_id)
        self.created_at = created_at
        return None if run is None else service.on_threads(run, allowed).first()


async def thread_events(request: Request, thread: Thread, modes: Collection[str]) -> LiveResponse:
    """Every run's events, one run after another, with ids that count across the thread."""
    caller, last_event_id = request.auth, request.headers.get("Last-Event-ID")
    asked = event_number(last_event_id) if last_event_id else None
    access = ThreadAccess(caller, identifier(request), thread.pk)
    access.created_at, reader = thread.created_at, access.reader()
    try:
        newest = await reader.skip_the_past()
    except BaseException:
        reader.close()
        raise

    def shown(run_id: UUID | None, frame: Frame) -> bytes | None:
        if frame.name == END and not {"run_modes", "lifecycle"}.isdisjoint(modes):
            return encode("metadata", dumps({"status": "run_done", "run_id": run_id}))
        is_wanted = "run_modes" in modes or ("lifecycle" in modes and frame.name == "metadata")
        return frame.text if is_wanted else None

    async def chunks() -> AsyncGenerator[bytes]:
        state_time, checked_for = thread.state_updated_at, None
        after = newest if asked is None else max(asked, 0) if asked <= newest else 0
        try:
            async for run_id, frames in reader.frames(after):
                if has_credentials(caller) and (run_id is None or run_id != checked_for):
                    await access.check_again()
                    checked_for = run_id or checked_for
                texts = [(shown(run_id, frame), frame.seq) for frame in frames]
                if chunk := server_sent((text, seq) for text, seq in texts if text):
                    yield chunk
                is_between_runs = run_id is None or (frames and frames[-1].name == END)
                if "state_update" in modes and is_between_runs:
                    now = await db(Thread.objects.light().filter(pk=thread.pk).first)
                    if now is not None and now.state_updated_at != state_time:
                        state_time = now.state_updated_at
                        state = state_json(await read_state(access.caller, now))
                        data = dumps({"state": state, "thread_id": thread.pk})
                        yield server_sent([(encode("state_update", data), reader.seq or 0)])
        except RequestError as error:
            yield encode("error", dumps(describe_error(error))) + b"\n\n"

    headers = {"Location": f"/threads/{thread.pk}/stream?stream_modes={','.join(modes)}"}
    return LiveResponse(chunks(), headers=headers, on_close=closer(reader))


def listed_modes(values: list[str], known: Collection[str]) -> list[str]:
    """Clients send one name, several, a JSON list, or nothing at all."""
    modes: list[str] = []
    for value in filter(None, values):
        try:
            modes += map(str, json.loads(value)) if value.startswith("[") else value.split(",")
        except (ValueError, RecursionError):
            raise Invalid("The stream mode must be a name or a JSON list of names.") from None
    if unknown := [mode for mode in modes if mode not in known]:
        raise Invalid(f"There is no stream mode {unknown[0]!r}. There are: {', '.join(known)}.")
    return modes


def closer(reader: Listener, cancels: RunQuerySet | None = None) -> OnClose:
    """Closes the reader, and stops the run in `cancels` if the client has left before the end."""

    async def close(has_left: bool) -> None:
        reader.close()
        if has_left and cancels is not None:
            await service.stop(cancels, "interrupt", "client_disconnected")

    return close


def _mode_of(frame: Frame) -> str:
    name = frame.name.partition("|")[0]
    return "messages-tuple" if name == "messages" else name.partition("/")[0]


def event_number(last_event_id: str) -> int:
    try:
        return -1 if last_event_id == "-" else max(int(last_event_id), -1)
    except ValueError:
        raise Invalid("Last-Event-ID must be an event's id, or -1 for the start.") from None
