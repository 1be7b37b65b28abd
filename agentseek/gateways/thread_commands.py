"""The thread protocol's commands that start runs. They are the same over HTTP and a WebSocket."""

from typing import Any
from uuid import UUID

from django.db.models import Q

from agentseek.core.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.errors import Conflict, NotFound, RequestError
from agentseek.gateways.thread_schemas import (
    Command,
    InputRespond,
    ProtocolError,
    RunStart,
    parse,
    refusal,
)
from runs import service
from runs.answers import is_by_id
from runs.models import ACTIVE, Run
from runs.schemas import RunCreate
from runs.streaming.log import newest_seq
from threads import service as threads
from threads.models import Thread

_INSTEAD = {
    "subscription.subscribe": "Send it on a WebSocket, or POST to stream/events.",
    "subscription.unsubscribe": "Send it on a WebSocket, or close the stream.",
    "subscription.reconnect": "Subscribe again, with `since`.",
    "agent.getTree": "Use GET /assistants/{assistant_id}/graph.",
    "input.inject": "Use run.start, which waits for the current run.",
    "state.get": "Use GET /threads/{thread_id}/state.",
    "state.listCheckpoints": "Use POST /threads/{thread_id}/history.",
    "state.fork": "Use run.start with config.configurable.checkpoint_id.",
}
_INHERITED = ("interrupt_before", "interrupt_after", "durability", "langsmith_tracer")


async def execute(caller: Caller, thread_id: UUID, command: Command) -> dict[str, Any]:
    """The reply, which may be a refusal."""
    method = command.method
    try:
        if method == "run.start":
            run, seq = await _start(caller, thread_id, parse(RunStart, command.params))
        elif method == "input.respond":
            run, seq = await _respond(caller, thread_id, parse(InputRespond, command.params))
        elif method in _INSTEAD:
            raise ProtocolError("not_supported", f"{method} is not supported. {_INSTEAD[method]}")
        else:
            raise ProtocolError("unknown_command", f"There is no command {method!r}.")
    except RequestError as error:
        return refusal(command.id, error)
    # The SDKs take what lies above this number to be the command's effect, and skip the rest.
    return success(command, {"run_id": run.pk}) | {"meta": {"applied_through_seq": seq}}


def success(command: Command, result: dict[str, Any]) -> dict[str, Any]:
    return {"type": "success", "id": command.id, "result": result}


async def _start(caller: Caller, thread_id: UUID, params: RunStart) -> tuple[Run, int]:
    run = await _create(caller, thread_id, dict(params, if_not_exists="create"))
    return run, run.seq_base


async def _respond(caller: Caller, thread_id: UUID, params: InputRespond) -> tuple[Run, int]:
    try:
        thread = await threads.get(caller, thread_id)
    except NotFound as error:
        raise ProtocolError("no_such_run", str(error)) from None
    asked, seq = await db(_asking_settings, thread)
    resume = {answer.interrupt_id: answer.response for answer in params.responses}
    # LangGraph would take a map with any other keys for the answer itself.
    if not is_by_id(resume):
        raise ProtocolError("no_such_interrupt", f"No interrupt has the id {', '.join(resume)}.")
    config = params.config.given()
    context = asked["config"]["configurable"] | config.get("configurable", {})
    fields = asked | {
        "config": asked["config"] | config | {"configurable": context},
        "metadata": asked.get("metadata", {}) | params.metadata,
        "command": {"resume": resume, "update": params.update, "goto": params.goto},
    }
    try:
        run = await _create(caller, thread_id, fields)
    except Conflict as error:
        raise ProtocolError("no_such_interrupt", str(error)) from None
    return run, max(seq, run.seq_base)


def _asking_settings(thread: Thread) -> tuple[dict[str, Any], int]:
    """Those of the run that left the thread as it is, and the thread's newest `seq`."""
    has_acted = Q(status__in=ACTIVE) | ~Q(checkpoint_id="")
    runs = thread.runs.filter(has_acted, attempt__gt=0).annotate(newest=newest_seq())
    if run := runs.order_by("-started_at").first():
        config = run.kwargs["config"] | {"configurable": run.kwargs["context"]}
        own = {"assistant_id": str(run.assistant_id), "config": config, "metadata": run.metadata}
        return own | {name: run.kwargs[name] for name in _INHERITED}, run.newest
    # A copied or imported thread has interrupts but no runs.
    if assistant_id := thread.metadata.get("assistant_id") or thread.graph_id:
        config = {"configurable": thread.config.get("configurable", {})}
        return {"assistant_id": assistant_id, "config": config}, thread.event_seq
    raise ProtocolError("no_such_run", "No run has asked anything on this thread.")


async def _create(caller: Caller, thread_id: UUID, fields: dict[str, Any]) -> Run:
    # Resumable, because a client subscribes after its command, and again after a reload.
    body = parse(RunCreate, fields | {"stream_resumable": True})
    draft = await service.draft(caller, thread_id, body)
    draft.kwargs["protocol"] = True
    return await service.create(draft)
