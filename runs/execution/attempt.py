"""One attempt at a run, from its claim to its ending."""

import asyncio
import logging
import traceback
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.utils import timezone
from langgraph.channels import UntrackedValue
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from langgraph.types import StateSnapshot

from agentseek.core.access import Caller, run_caller
from agentseek.core.db.borrowers import own_connections
from agentseek.core.db.bridge import is_passing, waits_out_outages
from agentseek.core.db.writer import FenceLost, Operation, writer
from agentseek.core.encoding import describe_error, dumps
from agentseek.core.logs import log_context
from agentseek.core.options import options
from assistants.graphs import Graph, fit_context, open_graph
from checkpoints.saver import DjangoSaver
from checkpoints.serde import project_serde
from runs.answers import UnknownInterruptError
from runs.ending import Ending
from runs.execution.config import credentials, graph_config
from runs.execution.recorder import Recorder, RunSaver
from runs.execution.retrying import Rewind, starting_point
from runs.execution.surroundings import feedback_urls, traced
from runs.leases import DATABASE_FAILED, HANDED_OVER, GiveBack, Lease, Record
from runs.models import MAX_FAILURES, Run, RunStatus
from runs.results import failed, output_of
from runs.streaming.modes import stream_modes
from runs.streaming.protocol import stream_protocol
from threads.state import at, state_of
from threads.summary import Summary, preview_of

logger = logging.getLogger("agentseek.runs")

# How long a graph may take to honour a cancellation before the run ends without it.
_STOPPING_SECONDS = 3


class RunTimeout(Exception):
    pass


class Attempt:
    def __init__(self, run: Run, is_first: bool) -> None:
        self.run = run
        self.caller = Caller.restore(run.secrets or {})
        self.config = graph_config(run, self.caller)
        self.control = RunControl()
        loop = asyncio.get_running_loop()
        self._stop: asyncio.Future[None] = loop.create_future()
        self.lease = Lease(run, lambda: loop.call_soon_threadsafe(self.stop))
        self._saver = RunSaver(self.lease, {*credentials(run), *self.caller.headers}, is_first)
        self._recorder = Recorder(self.lease)

    def stop(self) -> None:
        """Stop the graph now, in the middle of a node. The lease says why."""
        if not self._stop.done():
            self._stop.set_result(None)

    async def execute(self) -> None:
        run = self.run
        log_context.set({"run_id": str(run.pk), "thread_id": str(run.thread_id)})
        run_caller.set(self.caller)
        waits_out_outages.set(True)
        self._recorder.emit("metadata", dumps({"run_id": run.pk, "attempt": run.attempt}))
        try:
            await writer().write(await self._conclusion(await self._supervise()))
        except FenceLost:
            logger.info("The run is no longer this worker's: it was deleted, or taken over")
        except Exception as error:
            # The database refused something that the run wrote, and with it all that followed.
            await self._end_after_refusal(error)

    async def _end_after_refusal(self, error: Exception) -> None:
        self.lease = self.lease.mended()
        ending = await self._ending(RunStatus.ERROR, error)
        try:
            await writer().write(Record(self.lease, ending))
        except FenceLost:
            raise
        except Exception:
            # The summary itself is what the database refuses.
            bare = replace(ending, summary=None, is_unreadable=True)
            await writer().write(Record(self.lease.mended(), bare))

    async def _supervise(self) -> Summary | BaseException | None:
        """What the graph came to: an error, or a summary if that is known without reading it."""
        age = (timezone.now() - (self.run.started_at or timezone.now())).total_seconds()
        limit = options().run_timeout_seconds
        task = asyncio.create_task(self._drive())
        await asyncio.wait((task, self._stop), timeout=limit - age, return_when="FIRST_COMPLETED")
        if task.done():
            return task.result()
        # Once only: a second cancellation would not wait for the saves in flight.
        task.cancel()
        await asyncio.wait([task], timeout=_STOPPING_SECONDS)
        if self._stop.done():
            return GraphDrained("stopped")
        return RunTimeout(f"The run took longer than RUN_TIMEOUT_SECONDS ({limit:g}).")

    async def _drive(self) -> Summary | BaseException | None:
        run, kwargs = self.run, self.run.kwargs
        context = kwargs["context"] | credentials(run)
        opening = open_graph(run.graph_id, "threads.create_run", self.config, self._saver, context)
        try:
            async with own_connections(), opening as graph:
                self._saver.progress.triggers = graph.trigger_to_nodes
                start = await starting_point(self.lease, graph, self._saver, self.config)
                if start is None:
                    return None
                if kwargs["feedback_keys"]:
                    self._recorder.emit("feedback", dumps(await feedback_urls(run)))
                arguments = {
                    "context": fit_context(graph.context_schema, context),
                    "output_keys": graph.output_channels,
                    "interrupt_before": kwargs["interrupt_before"],
                    "interrupt_after": kwargs["interrupt_after"],
                    # Under "async" a graph would run any number of unsaved steps ahead.
                    "durability": "exit" if kwargs["durability"] == "exit" else "sync",
                    "control": self.control,
                }
                stream = stream_protocol if kwargs.get("protocol") else stream_modes
                with traced(run):
                    await stream(
                        graph, start.given, start.config, arguments, kwargs, self._recorder
                    )
                return self._known_summary(graph)
        except BaseException as error:
            return error

    def _known_summary(self, graph: Graph) -> Summary | None:
        recorder, progress = self._recorder, self._saver.progress
        is_whole_state = graph.output_channels == graph.stream_channels_asis and not any(
            isinstance(channel, UntrackedValue) for channel in graph.channels.values()
        )
        if not (progress.is_settled and recorder.has_values and is_whole_state):
            return None
        return Summary(
            values=recorder.encoded_values or dumps(recorder.values),
            preview=preview_of(recorder.values),
            checkpoint_id=progress.checkpoint_id,
        )

    async def _conclusion(self, outcome: Summary | BaseException | None) -> Operation:
        run, lease = self.run, self.lease
        if lease.error is not None:
            raise lease.error
        self._recorder.release_questions()
        if isinstance(outcome, Summary):
            return Record(lease, Ending(run, RunStatus.SUCCESS, outcome, result=outcome.values))
        if isinstance(outcome, UnknownInterruptError):
            failure = describe_error(outcome)
            return Record(lease, Ending(run, RunStatus.ERROR, None, failure, failed(failure)))
        if isinstance(outcome, GraphDrained) and not lease.is_cancelled:
            return GiveBack(lease, HANDED_OVER)
        may_retry = run.count_outcomes(DATABASE_FAILED) < MAX_FAILURES
        if outcome is not None and is_passing(outcome) and may_retry:
            logger.warning("A node lost its database, so the run will be retried: %s", outcome)
            return GiveBack(lease, DATABASE_FAILED)
        await self._saver.flush()
        if outcome is None or isinstance(outcome, GraphDrained):
            status = RunStatus.SUCCESS if outcome is None else RunStatus.INTERRUPTED
            return Record(lease, await self._ending(status))
        status = RunStatus.TIMEOUT if isinstance(outcome, RunTimeout) else RunStatus.ERROR
        return Record(lease, await self._ending(status, outcome))

    async def _ending(self, status: str, error: BaseException | None = None) -> Ending:
        """With the thread's summary read from its checkpoints."""
        run, shown = self.run, None if error is None else describe_error(error)
        failure: dict[str, Any] | None = None
        if error is not None and shown:
            logger.error("The run failed", exc_info=error)
            failure = shown | {"traceback": "".join(traceback.format_exception(error))}
        ending = Ending(run, status, None, failure, failed(shown) if shown else None)
        saver = DjangoSaver(serde=project_serde())
        try:
            async with open_graph(run.graph_id, "threads.read", self.config, saver) as graph:
                state = await self._state(graph, error)
                summary, output = Summary.of(state, shown), output_of(graph, state)
        except BaseException as unreadable:
            # Nothing of ours cancels this task, so even a CancelledError is the factory's own.
            if status == RunStatus.SUCCESS:
                return await self._ending(RunStatus.ERROR, unreadable)
            return replace(ending, is_unreadable=error is not None)
        if failure:
            failure["node"] = next((task.name for task in state.tasks if task.error), None)
        return replace(ending, summary=summary, result=ending.result or dumps(output))

    async def _state(self, graph: Graph, error: BaseException | None) -> StateSnapshot:
        """An input or an update that the graph refuses is undone, or it would fail later runs."""
        place = at(self.run.thread_id)
        # LangGraph notes this on an error in building a node's input, such as Pydantic's.
        notes = getattr(error, "__notes__", ())
        if not any(note.startswith("Before task") for note in notes):
            with suppress(Exception):
                return await graph.aget_state(place)
        if not self._saver.progress.has_finished_a_node:
            await writer().write(Rewind(self.lease, wholly=self.run.attempt == 1))
        return await state_of(graph, place)
