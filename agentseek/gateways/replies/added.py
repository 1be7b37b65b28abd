"""Which messages of a run's output are the run's own, and neither its input nor an earlier turn."""

from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from uuid import uuid5

from langgraph.constants import END

from agentseek.core.auth.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.encoding import dumps, jsonable
from assistants.graphs import Graph
from checkpoints.models import Checkpoint, Write
from runs.models import Run
from threads.messages import Message, messages_in, role_of, text_of
from threads.models import Thread
from threads.schemas import CheckpointRef
from threads.state import at, state_of, thread_graph


async def added_by(
    caller: Caller, run: Run, messages: list[Message], has_paused: bool
) -> list[Message]:
    """The end of `messages`, from where this run began to write."""
    given = messages_in(run.spec.input) or []
    # Usually the input is still there, and then no checkpoint need be read.
    if start := _after_input_id(run, given, messages):
        return messages[start:]
    start = _after_copies(given, messages) if given else 0
    if run.spec.temporary or start == len(messages):
        return messages[start:]
    async with graph_of(caller, run) as graph:
        is_function = graph.output_channels == END
        if is_function and has_paused:
            # An `@entrypoint` that has not returned still shows what it returned last time.
            return []
        earlier = await _before(graph, run)
    known = {(str(x["id"]), text_of(x)) for x in earlier if x.get("id")}
    old = [n for n, x in enumerate(messages, 1) if (str(x.get("id")), text_of(x)) in known]
    if not (given or is_function):
        # Without `add_messages` a message has no id, and is known only by its place.
        pairs = enumerate(zip(earlier, messages, strict=False), 1)
        old += [n for n, (then, now) in pairs if then == now]
    return messages[max([start, *old]) :]


@asynccontextmanager
async def graph_of(caller: Caller, run: Run) -> AsyncIterator[Graph]:
    thread = await db(Thread.objects.light().find, run.thread_id)
    # A later run may have pointed the thread at another graph.
    thread.metadata["graph_id"] = run.graph_id
    async with thread_graph(caller, thread) as graph:
        yield graph


def _after_input_id(run: Run, given: list[Message], messages: list[Message]) -> int:
    """0 if the input's last message is not found by its id. An older LangGraph makes random ids."""
    if not given:
        return 0
    # LangGraph's `input_message_id`, whose form it promises to keep.
    wanted = given[-1].get("id") or str(uuid5(run.pk, f"input:messages:{len(given) - 1}"))
    for place in reversed(range(len(messages))):
        if messages[place].get("id") == wanted and role_of(messages[place]) == role_of(given[-1]):
            return place + 1
    return 0


def _after_copies(given: list[Message], messages: list[Message]) -> int:
    """Where the input's messages end. The graph may have dropped or changed some of them."""
    places = defaultdict[bytes, deque[int]](deque)
    for place, message in enumerate(given):
        places[_likeness(message)].append(place)
    end, newest = 0, -1
    for count, message in enumerate(messages, 1):
        equals = places[_likeness(message)]
        while equals and equals[0] <= newest:
            equals.popleft()
        # A graph that returns its reply alone may well say what it has said before.
        if equals and (count > 1 or equals[0] in (0, len(given) - 1)):
            end, newest = count, equals.popleft()
    return end


def _likeness(message: Message) -> bytes:
    return dumps([role_of(message), text_of(message), message.get("response_metadata") or {}])


async def _before(graph: Graph, run: Run) -> list[Message]:
    """The thread's messages as the run found them."""
    checkpoint_id, finished = await db(_starting_point, run)
    if checkpoint_id is None:
        return []
    state = await state_of(graph, at(run.thread_id, CheckpointRef(checkpoint_id=checkpoint_id)))
    results = [task.result for task in state.tasks if task.id in finished]
    return [x for some in jsonable([state.values, *results]) for x in messages_in(some) or ()]


def _starting_point(run: Run) -> tuple[str | None, set[str]]:
    """The last checkpoint before the run, and those of its tasks that had finished by then."""
    place: dict[str, Any] = {"thread_id": str(run.thread_id), "scope": ""}
    older = Checkpoint.objects.filter(**place, checkpoint_id__lte=run.checkpoint_id)
    older = older.exclude(run_id=str(run.pk)).order_by("-checkpoint_id")
    checkpoint_id = older.values_list("checkpoint_id", flat=True).first()
    if checkpoint_id is None or not run.spec.command:
        return checkpoint_id, set()
    writes = Write.objects.filter(**place, checkpoint_id=checkpoint_id, channel="messages")
    return checkpoint_id, set(writes.exclude(run_id=str(run.pk)).values_list("task_id", flat=True))
