"""The CPU that a real agent's turn takes when it is served, over what it takes with no server.

    uv pip install -r benchmarks/requirements.txt
    python -m benchmarks.real_agent

Eight users chat for ten turns, and ask for the streams that `useStream` asks for. A second server
has no readers, and its share of a core is printed too.
"""

import asyncio
import os
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import Api, check, connected, cpu_seconds, deployed
from benchmarks.stand_in import WORDS
from tests.support.server import Deployment
from tests.support.services import free_port

USERS, TURNS, ROUNDS = 8, 10, 3
QUESTION = {"role": "user", "content": "What does the handbook say?"}
ANSWER = "".join(f"{number} " for number in range(WORDS))


async def chat_without_a_server(turns: int) -> None:
    from benchmarks.agent.librarian import librarian

    state: dict[str, Any] = {"messages": []}
    for _ in range(turns):
        given = {"messages": [*state["messages"], QUESTION]}
        async for mode, data in librarian.astream(given, stream_mode=["values", "messages"]):
            state = data if mode == "values" else state
        check(state["messages"][-1].content == ANSWER, "wrong answer")


async def chat_through(api: Api, turns: int) -> None:
    thread = await api.thread()
    for _ in range(turns):
        events = await api.stream(
            thread, "librarian", "messages-tuple", "values", messages=[QUESTION]
        )
        said = (data[0]["content"] for _, data in events if data[0]["type"] != "tool")
        check("".join(said) == ANSWER, "wrong answer")


async def spent(chat: Callable[[int], Awaitable[None]], pids: dict[str, int]) -> dict[str, float]:
    """Each one's milliseconds of CPU for a turn."""
    before = {name: cpu_seconds(pid, with_children=name != "bare") for name, pid in pids.items()}
    await asyncio.gather(*(chat(TURNS) for _ in range(USERS)))
    # For what is written late.
    await asyncio.sleep(1)
    after = {name: cpu_seconds(pid, with_children=name != "bare") for name, pid in pids.items()}
    return {name: (after[name] - before[name]) * 1000 / (USERS * TURNS) for name in pids}


async def measure(deployment: Deployment, url: str, pids: dict[str, int]) -> None:
    taxes = []
    async with connected(url) as api:
        await asyncio.gather(chat_without_a_server(2), chat_through(api, 2))
        for _ in range(ROUNDS):
            bare = (await spent(chat_without_a_server, {"bare": os.getpid()}))["bare"]
            started, idle = time.monotonic(), cpu_seconds(deployment.server.pid)
            parts = await spent(lambda turns: chat_through(api, turns), pids)
            share = (cpu_seconds(deployment.server.pid) - idle) / (time.monotonic() - started)
            taxes.append(sum(parts.values()) / bare)
            shown = ", ".join(f"{name} {ms:.0f}" for name, ms in parts.items())
            print(f"No server {bare:.0f} ms; {shown}. The second server: {share:.1%} of a core")
    print(f"A served turn takes {statistics.median(taxes):.2f} times the CPU")


def main() -> None:
    port = str(free_port())
    model = {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}", "OPENAI_API_KEY": "none"}
    os.environ.update(model)
    with deployed(project=Path(__file__).parent / "agent", **model) as deployment:
        deployment.spawn([sys.executable, str(Path(__file__).with_name("stand_in.py")), port])
        serve, worker = deployment.processes[:2]
        deployment.serve()
        pids = {"serve": serve.pid, "worker": worker.pid, **deployment.services}
        asyncio.run(measure(deployment, serve.url, pids))


if __name__ == "__main__":
    main()
