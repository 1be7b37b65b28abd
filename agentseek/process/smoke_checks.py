"""The checks of the `verify` command. They need the demo graphs, and use the official SDK."""

from collections.abc import Awaitable, Callable
from typing import Any

from langgraph_sdk.client import LangGraphClient

Show = Callable[[str], None]
Check = Callable[[LangGraphClient, str, Show], Awaitable[None]]

_STEPS = [f"step{number}" for number in range(1, 6)]


async def resuming(client: LangGraphClient, thread: str, show: Show) -> None:
    """A run goes on when its client leaves, and the client misses nothing when it returns"""
    created = await client.runs.create(
        thread, "agent", input={"steps": []}, stream_mode="updates", stream_resumable=True
    )
    seen = []
    watching: Any = client.runs.join_stream(thread, created["run_id"], last_event_id="-1")
    async for part in watching:
        seen.append(part)
        show(f"event {part.id}: {part.data}")
        if "step2" in part.data:
            break
    await watching.aclose()
    show(f"disconnected; resuming with Last-Event-ID: {seen[-1].id}")
    async for part in client.runs.join_stream(thread, created["run_id"], last_event_id=seen[-1].id):
        seen.append(part)
        show(f"event {part.id}: {part.data}")
    _expect([part.id for part in seen], list("012345"), "the events' ids")
    _expect([node for part in seen[1:] for node in part.data], _STEPS, "the steps")


async def tokens(client: LangGraphClient, thread: str, show: Show) -> None:
    """A reply streams token by token"""
    question: Any = {"messages": [{"role": "user", "content": "hello"}]}
    parts: Any = client.runs.stream(thread, "chat", input=question, stream_mode="messages-tuple")
    pieces = [part.data[0]["content"] async for part in parts if part.event == "messages"]
    show("|".join(filter(None, pieces)))
    saved: Any = (await client.threads.get_state(thread))["values"]
    _expect(len(pieces) > 2, True, "more than one token")
    _expect("".join(pieces), saved["messages"][-1]["content"], "the tokens")


async def approval(client: LangGraphClient, thread: str, show: Show) -> None:
    """A run pauses for an approval, and goes on with the answer"""
    paused: Any = await client.runs.wait(thread, "approval", input={"steps": []})
    show(f"asked: {paused['__interrupt__'][0]['value']}")
    _expect((await client.threads.get(thread))["status"], "interrupted", "the thread's status")
    finished: Any = await client.runs.wait(thread, "approval", command={"resume": "yes"})
    show(f"answered yes: {finished}")
    _expect(finished["steps"], ["approved:yes", "finished"], "the steps")


async def second_message(client: LangGraphClient, thread: str, show: Show) -> None:
    """A second message during a run waits its turn"""
    inputs: list[Any] = [{"messages": [text]} for text in ("first", "second")]
    runs = [await client.runs.create(thread, "chat", input=given) for given in inputs]
    statuses = [(await client.runs.get(thread, run["run_id"]))["status"] for run in runs]
    show(f"the two runs are {' and '.join(statuses)}")
    messages = (await client.runs.join(thread, runs[1]["run_id"]))["messages"]
    _expect([message["type"] for message in messages], ["human", "ai"] * 2, "the turns")
    _expect([message["content"] for message in messages[::2]], ["first", "second"], "the order")
    show("both were answered, in order")


CHECKS: list[Check] = [resuming, tokens, approval, second_message]


def _expect(seen: object, expected: object, what: str) -> None:
    if seen != expected:
        raise AssertionError(f"{what}: expected {expected!r}, got {seen!r}")
