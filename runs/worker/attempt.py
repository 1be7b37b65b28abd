"""One attempt at a run, from its claim to its ending."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace

from langgraph.channels import UntrackedValue
from langgraph.types import StateSnapshot

from agentseek.core.auth.access import run_caller
from agentseek.core.compat.langsmith import clear_traced_errors
from agentseek.core.compat.pregel import GraphDrained, control_arguments, nodes_that_raised
from agentseek.core.compat.tasks import Tasks
from agentseek.core.compat.untracked import keep_counts
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.config.sizes import TooLargeToStore
from agentseek.core.db.bridge import waits_out_outages
from agentseek.core.db.failures import is_transient
from agentseek.core.db.sealed_fields import own_customer
from agentseek.core.db.thread_pools import own_connections, own_threads
from agentseek.core.db.writer import FenceLost, writer
from agentseek.core.encoding import dumps
from agentseek.core.encryption.waiting import current_customer
from agentseek.core.halting import Halt, Halted, Reach
from agentseek.core.logs import log_context
from agentseek.core.secrets import cleared_traceback, set_known
from assistants.graphs import Graph, fit_context, open_graph
from checkpoints.saver import project_saver
from runs.deploys.guard import AnswerGuard
from runs.ending import Ending
from runs.feedback.urls import feedback_urls
from runs.lifecycle import retry_policy
from runs.lifecycle.answers import UnknownInterruptError
from runs.lifecycle.claim import Claimed
from runs.lifecycle.fence import Lease
from runs.lifecycle.requeue import Requeue
from runs.lifecycle.stopped_chat import keep_chat
from runs.lifecycle.unreadable import open_thread_metadata
from runs.limits.budget import Budget, refresh
from runs.models import RunStatus
from runs.once.naming import CallNames
from runs.prompts.models import lifetime
from runs.prompts.recorder import PromptRecorder
from runs.results import failed, output_of, unsaved_outputs
from runs.storage.events import Record
from runs.storage.recorder import Recorder
from runs.storage.rewinds import Rewind
from runs.storage.saver import RunSaver
from runs.streaming.modes import stream_modes
from runs.streaming.protocol import stream_protocol
from runs.tracing.attempts import start_tracing, stop_tracing, traced
from runs.tracing.handler import TraceHandler
from runs.tracing.trace import Trace
from runs.values import Failure
from runs.waits.running import RunningWaits
from runs.worker.config import graph_config, private_settings, with_recursion_limit
from runs.worker.lending import SlotOwner
from runs.worker.parent import Parent
from runs.worker.start import starting_point
from threads.state import at, exact_state, state_of
from threads.summary import Summary, preview_of

logger = logging.getLogger("agentseek.runs")

# How long a graph may take to honour a cancellation before the run ends without it.
_STOPPING_SECONDS = 3

clear_traced_errors()


class Attempt:
    def __init__(self, claimed: Claimed, slots: SlotOwner | None = None) -> None:
        run, thread_metadata = claimed.run, claimed.thread_metadata
        self.run, self.has_own_limits = run, claimed.has_own_limits
        self.caller = replace(run.caller, customer=own_customer(run))
        metadata, private = open_thread_metadata(run, thread_metadata), private_settings(run)
        self.config = graph_config(run, self.caller, metadata, private)
        self.halt = Halt()
        loop = asyncio.get_running_loop()
        self._stop: asyncio.Future[None] = loop.create_future()
        self.lease = Lease(run, lambda: loop.call_soon_threadsafe(self.stop))
        self._saver = RunSaver(self.lease, {*private, *self.caller.headers}, claimed)
        self._tasks = Tasks(self.halt, self._saver.post_writes)
        self._recorder = Recorder(self.lease)
        self._guard, self._waits = AnswerGuard(run), RunningWaits(run, claimed.has_waits)
        trace = Trace(run, self.lease, self.caller.maker)
        self.budget = Budget(trace, self.halt)
        self._handler = TraceHandler(trace, self.budget)
        self._prompts = PromptRecorder(run, self.lease)
        if lifetime():
            self._handler.watchers.append(self._prompts)
        self._parent = Parent(self.lease, self.halt, self.budget, slots)

    def stop(self) -> None:
        """Stop the graph now, in the middle of a node. The lease says why."""
        if not self._stop.done():
            self._stop.set_result(None)

    async def execute(self) -> None:
        run = self.run
        log_context.set({"run_id": str(run.pk), "thread_id": str(run.thread_id)})
        set_known(run.secrets and run.secrets.stored(), run.kwargs, self.config["metadata"])
        run_caller.set(replace(self.caller, given_tenant=self.run.tenant))
        current_customer.set(self.caller.customer)
        waits_out_outages.set(True)
        self._parent.begin()
        self._recorder.emit("metadata", dumps({"run_id": run.pk, "attempt": run.attempt}))
        try:
            conclusion = await self._conclusion(await self._supervise())
            if isinstance(conclusion, Ending):
                await self._parent.read_usage()
                await writer().write(self._recorder.ending(self._completed(conclusion)))
            else:
                await writer().write(conclusion)
        except FenceLost:
            logger.info("The run is no longer this worker's: it was deleted, or taken over")
        except Exception as error:
            # The database refused something that the run wrote, and with it all that followed.
            await self._end_after_refusal(error)
        finally:
            await self._parent.end()

    def _completed(self, ending: Ending) -> Ending:
        return self._waits.with_waits(self._guard.with_record(ending))

    async def _end_after_refusal(self, error: Exception) -> None:
        self.lease = self.lease.after_error()
        self._handler.trace.save_again(self.lease)
        self._prompts.save_again(self.lease)
        ending = self._completed(await self._ending(RunStatus.ERROR, error))
        try:
            await writer().write(Record(self.lease, ending))
        except FenceLost:
            raise
        except Exception:
            # The summary itself is what the database refuses.
            bare = replace(ending, summary=None, is_unreadable=True)
            await writer().write(Record(self.lease.after_error(), bare))

    async def _supervise(self) -> Summary | BaseException | None:
        """What the graph came to: an error, or a summary if that is known without reading it."""
        # The claim has just set `updated_at`, by the same clock as `started_at`.
        age = (self.run.updated_at - (self.run.started_at or self.run.updated_at)).total_seconds()
        limit = options().run_timeout_seconds
        with own_threads(options().run_max_threads):
            task = asyncio.create_task(self._drive())
            await asyncio.wait(
                (task, self._stop), timeout=limit - age, return_when="FIRST_COMPLETED"
            )
        if task.done():
            return task.result()
        # A sync node cannot be cancelled, but the subagents and the models that it calls can stop.
        self.halt.request(Reach.MODEL_CALLS)
        # Once only: a second cancellation would not wait for the saves in flight.
        task.cancel()
        await asyncio.wait([task], timeout=_STOPPING_SECONDS)
        return GraphDrained("stopped") if self._stop.done() else retry_policy.RunTimeout(limit)

    async def _drive(self) -> Summary | BaseException | None:
        run, spec = self.run, self.run.spec
        context = spec.context | run.credentials
        opening = open_graph(run.graph_id, "threads.create_run", self.config, self._saver, context)
        try:
            await start_tracing(self._handler)
            self._prompts.begin()
            await self._start_budget()
            async with own_connections(), opening as graph:
                self._saver.progress.triggers = graph.trigger_to_nodes
                config = with_recursion_limit(self.config, graph)
                self._guard.begin(graph)
                start = await starting_point(self.lease, graph, self._saver, config)
                if start is None:
                    return None
                await self._waits.begin()
                given, config = self._waits.marked(start[0]), start[1]
                if spec.feedback_keys:
                    self._recorder.emit("feedback", dumps(await feedback_urls(run)))
                arguments = {
                    "context": fit_context(graph.context_schema, context),
                    "output_keys": graph.output_channels,
                    "interrupt_before": spec.interrupt_before,
                    "interrupt_after": spec.interrupt_after,
                    # Under "async" a graph would run any number of unsaved steps ahead.
                    "durability": "sync" if spec.saves_each_step else "exit",
                    **control_arguments(self.halt.control),
                }
                self._tasks.follow()
                keep_counts(str(run.pk), run.attempt)
                CallNames(self.lease, lambda: not self._saver.progress.has_finished_a_node).begin()
                stream = stream_protocol if spec.protocol else stream_modes
                with traced(run):
                    await stream(graph, given, config, arguments, spec, self._recorder)
                return self._known_summary(graph)
        except Halted:
            # A factory has called a model.
            return GraphDrained()
        except BaseException as error:
            return error

    async def _start_budget(self) -> None:
        if self.has_own_limits or project().agentseek.limits.has_budget:
            await refresh([self.budget])
            if self.budget.limits.has_budget and not project().agentseek.tracing:
                logger.warning("Its tenant has a budget, but with tracing off nothing is counted")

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

    async def _conclusion(self, outcome: Summary | BaseException | None) -> Ending | Requeue:
        run, lease = self.run, self.lease
        stop_tracing(self._handler, outcome)
        await self._prompts.close()
        if lease.error is not None:
            raise lease.error
        self._recorder.release_questions()
        if isinstance(outcome, Summary):
            return Ending(run, RunStatus.SUCCESS, outcome, result=outcome.values)
        if isinstance(outcome, UnknownInterruptError):
            failure = Failure.of(outcome)
            return Ending(run, RunStatus.ERROR, None, failure, failed(failure.shown))
        if isinstance(outcome, GraphDrained) and not lease.is_cancelled:
            if self.budget.exceeded:
                return await self._conclusion(self.budget.exceeded)
            return Requeue(lease, retry_policy.HANDED_OVER)
        may_retry = retry_policy.may_retry_after_database_error(run)
        if outcome is not None and is_transient(outcome) and may_retry:
            logger.warning("A node lost its database, so the run will be retried: %s", outcome)
            return Requeue(lease, retry_policy.DATABASE_FAILED)
        await self._save_unfinished_tasks()
        if outcome is None or isinstance(outcome, GraphDrained):
            status = RunStatus.SUCCESS if outcome is None else RunStatus.INTERRUPTED
            return await keep_chat(self._guard.failed_if_unanswered(await self._ending(status)))
        status = (
            RunStatus.TIMEOUT if isinstance(outcome, retry_policy.RunTimeout) else RunStatus.ERROR
        )
        return await self._ending(status, outcome)

    async def _save_unfinished_tasks(self) -> None:
        self._waits.end()
        for writes in self._tasks.unsaved():
            # A tool's result may not be storable.
            with suppress(TypeError, ValueError, TooLargeToStore):
                self._saver.post_writes(writes)
        await self._saver.flush()

    async def _ending(self, status: str, error: BaseException | None = None) -> Ending:
        """With the thread's summary read from its checkpoints."""
        run, failure, shown = self.run, None, None
        if error is not None:
            logger.error("The run failed", exc_info=error)
            failure = Failure.of(error, cleared_traceback(error))
            shown = failure.shown
        ending = Ending(run, status, None, failure, failed(shown) if shown else None)
        saver = project_saver()
        try:
            async with open_graph(run.graph_id, "threads.read", self.config, saver) as graph:
                state = await self._state(graph, error)
                unsaved = unsaved_outputs(graph, self._recorder.values)
                summary, output = Summary.of(state, shown), output_of(graph, state, unsaved)
        except BaseException as unreadable:
            # Nothing of ours cancels this task, so even a CancelledError is the factory's own.
            if status == RunStatus.SUCCESS:
                return await self._ending(RunStatus.ERROR, unreadable)
            return replace(ending, is_unreadable=error is not None)
        if failure and error:
            failed_tasks = [task.name for task in state.tasks if task.error]
            node = " / ".join(nodes_that_raised(error) or failed_tasks[:1])
            failure = replace(failure, node=node or None)
        result = ending.result or dumps(output)
        return replace(ending, summary=summary, failure=failure, result=result, unsaved=unsaved)

    async def _state(self, graph: Graph, error: BaseException | None) -> StateSnapshot:
        """An input or an update that the graph refuses is undone, or it would fail later runs."""
        place = at(self.run.thread_id)
        # LangGraph notes this on an error in building a node's input, such as Pydantic's.
        notes = getattr(error, "__notes__", ())
        if not any(note.startswith("Before task") for note in notes):
            with suppress(Exception):
                return await exact_state(graph, place)
        if not self._saver.progress.has_finished_a_node:
            await writer().write(Rewind(self.lease, wholly=self.run.attempt == 1))
        return await state_of(graph, place)
