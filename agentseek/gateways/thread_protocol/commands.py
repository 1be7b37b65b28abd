"""The thread protocol's commands that start runs. HTTP and the WebSocket share them."""

from dataclasses import replace
from typing import Any
from uuid import UUID

from agentseek.core.auth.access import Caller
from agentseek.core.compat.thread_protocol import THREAD_PROTOCOL
from agentseek.core.config.options import options
from agentseek.core.db.bridge import db
from agentseek.core.errors import Conflict, NotFound, RequestError
from agentseek.gateways.inputs import input_schema
from agentseek.gateways.thread_protocol.schemas import (
    Command,
    InputRespond,
    ProtocolError,
    RunStart,
    parse,
    refusal,
)
from assistants import service as assistants
from checkpoints.questions import Questions
from checkpoints.serde import project_serde
from runs import service
from runs.idempotency.keys import RequestKey
from runs.models import Run
from runs.schemas import RunCreate
from runs.spec import is_by_id
from runs.streaming.log import newest_seq
from runs.submission import Submission, acting_runs, follow_up
from threads import service as threads
from threads.summary import is_for_the_server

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


async def execute(
    caller: Caller, thread_id: UUID, command: Command, key: RequestKey | None = None
) -> dict[str, Any]:
    """The reply, which may be a refusal."""
    method = command.method
    try:
        if method == "run.start":
            run, seq = await _start(caller, thread_id, parse(RunStart, command.params), key)
        elif method == "input.respond":
            run, seq = await _respond(caller, thread_id, parse(InputRespond, command.params), key)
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


async def _start(
    caller: Caller, thread_id: UUID, params: RunStart, key: RequestKey | None
) -> tuple[Run, int]:
    fields = dict(params, if_not_exists="create")
    if (answer := await _as_answer(caller, thread_id, params)) is not None:
        fields |= {"input": None, "command": {"resume": answer}}
    run = await _create(Submission.of(caller, thread_id, parse(RunCreate, fields)), key)
    return run, run.seq_base


async def _as_answer(caller: Caller, thread_id: UUID, params: RunStart) -> Any:
    """`RemoteGraph` sends an answer as `input`. It is one if the graph could not take it."""
    given = params.input
    if given is None or given == {}:
        return None
    asked = await db(Questions, options().database, project_serde(), str(thread_id))
    if not asked.waiting:
        return None
    if is_by_id(given):
        return given
    questions = [key for key in asked.waiting if not is_for_the_server(asked.values[key])]
    if isinstance(given, dict) or not questions:
        assistant = await assistants.get_runnable(caller, params.assistant_id)
        keys = (await input_schema(caller, assistant)).get("properties")
        if not keys or (isinstance(given, dict) and keys.keys() & given.keys()):
            return None
    # With no question open the answer is refused. As an input, it would only destroy the wait.
    aims = questions or asked.waiting[:1]
    return {aims[0]: given} if len(aims) == 1 else given


async def _respond(
    caller: Caller, thread_id: UUID, params: InputRespond, key: RequestKey | None
) -> tuple[Run, int]:
    try:
        thread = await threads.get(caller, thread_id)
    except NotFound as error:
        raise ProtocolError("no_such_run", str(error)) from None
    asking = await db(acting_runs(thread_id).annotate(newest=newest_seq()).first)
    if asking is None and thread.graph_id is None:
        raise ProtocolError("no_such_run", "No run has asked anything on this thread.")
    resume = {answer.interrupt_id: answer.response for answer in params.responses}
    # LangGraph would take a map with any other keys for the answer itself.
    if not is_by_id(resume):
        raise ProtocolError("no_such_interrupt", f"No interrupt has the id {', '.join(resume)}.")
    command = {"resume": resume, "update": params.update, "goto": params.goto}
    request = {"command": command, "config": params.config, "metadata": params.metadata}
    try:
        run = await _create(follow_up(caller, thread, asking, request), key)
    except Conflict as error:
        raise ProtocolError("no_such_interrupt", str(error)) from None
    if asking and asking.created_at >= run.created_at:
        # A repeat, whose run has started since.
        return run, run.seq_base
    return run, max(asking.newest if asking else thread.event_seq, run.seq_base)


async def _create(submission: Submission, key: RequestKey | None) -> Run:
    THREAD_PROTOCOL.require()
    submission.key = key
    # Resumable, because a client subscribes after its command, and again after a reload.
    submission.spec = replace(submission.spec, protocol=True, resumable=True)
    return await service.create(await submission.authorize())
