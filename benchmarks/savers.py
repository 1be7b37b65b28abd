"""DjangoSaver against LangGraph's official savers: size, time per superstep, time per read.

    python -m benchmarks.savers [--turns 200] [--postgres postgresql://user@host:port]

Without --postgres it starts a server of its own. It makes a new database for each saver.
"""

import argparse
import asyncio
import base64
import random
import sqlite3
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import Any, TypedDict
from uuid import uuid4

import psycopg
from langchain_core.messages import AIMessage
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from agentseek import DjangoSaver
from tests.support.services import Postgres, new_database

SUPERSTEPS = 20
REPLY_BYTES = 1024


class Count(TypedDict):
    count: int


async def step(state: Count) -> Count:
    return {"count": state["count"] + 1}


async def reply(state: MessagesState) -> dict[str, Any]:
    # Random text, so that compression alone gains next to nothing.
    noise = random.Random(len(state["messages"])).randbytes(REPLY_BYTES * 3 // 4)
    return {"messages": [AIMessage(base64.b64encode(noise).decode())]}


STEPS = StateGraph(Count).add_node(step).add_edge(START, "step")
STEPS.add_conditional_edges("step", lambda state: "step" if state["count"] < SUPERSTEPS else END)
CHAT = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")


@asynccontextmanager
async def ours(source: str) -> AsyncIterator[Any]:
    async with DjangoSaver.from_conn_string(source) as saver:
        yield saver


@asynccontextmanager
async def official(source: str) -> AsyncIterator[Any]:
    if "://" not in source:
        async with AsyncSqliteSaver.from_conn_string(source) as saver:
            await saver.setup()
            yield saver
        return
    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(source, min_size=8, kwargs=settings, open=False) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        yield saver


def compacted_bytes(source: str) -> int:
    if "://" in source:
        with psycopg.connect(source, autocommit=True) as connection:
            connection.execute("VACUUM FULL ANALYZE")
            sql = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
            return int(connection.execute(sql).fetchone()[0])
    with closing(sqlite3.connect(source)) as connection:
        connection.execute("VACUUM")
        sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return connection.execute(sql).fetchone()[0]


async def milliseconds(work: Callable[[], Awaitable[Any]]) -> float:
    began = time.perf_counter()
    await work()
    return (time.perf_counter() - began) * 1000


async def compare(sources: list[str], turns: int) -> dict[str, list[float]]:
    """Each figure for our saver and for the official one. They take turns, to share any noise."""
    figures: dict[str, list[float]] = {}
    thread = {"configurable": {"thread_id": "chat"}}

    async def measure(name: str, work: Any, rounds: int, per: int = 1) -> None:
        times = [[await milliseconds(lambda n=n: work(n)) for n in (0, 1)] for _ in range(rounds)]
        figures[name] = [statistics.median(column) / per for column in zip(*times, strict=True)]

    async with ours(sources[0]) as mine, official(sources[1]) as theirs:
        savers = [mine, theirs]
        chats = [CHAT.compile(saver) for saver in savers]
        counters = [STEPS.compile(saver) for saver in savers]

        async def turn(n: int) -> None:
            await chats[n].ainvoke({"messages": [("user", "And then?")]}, thread, durability="sync")

        async def history(n: int) -> None:
            assert len([x async for x in savers[n].alist(thread, limit=10)]) == 10

        async def count(n: int, runs: int) -> None:
            configs = [{"configurable": {"thread_id": str(uuid4())}} for _ in range(runs)]
            done = [counters[n].ainvoke({"count": 0}, x, durability="sync") for x in configs]
            assert await asyncio.gather(*done) == [{"count": SUPERSTEPS}] * runs

        empty = [compacted_bytes(source) for source in sources]
        for n in (0, 1):
            for _ in range(turns):
                await turn(n)
        sizes = [
            (compacted_bytes(x) - before) / 1e6 for x, before in zip(sources, empty, strict=True)
        ]
        figures[f"Size of a {turns}-turn chat, MB"] = sizes
        await measure("Reading its state, ms", lambda n: savers[n].aget_tuple(thread), 31)

        # A saver that has not seen the thread rebuilds the messages from their differences.
        async def read_unseen() -> list[float]:
            async with ours(sources[0]) as fresh:
                await fresh.aget_tuple({"configurable": {"thread_id": "warm-up"}})
                return [
                    await milliseconds(lambda x=x: x.aget_tuple(thread)) for x in (fresh, theirs)
                ]

        times = [await read_unseen() for _ in range(11)]
        figures["The same, uncached, ms"] = [statistics.median(x) for x in zip(*times, strict=True)]
        await measure("Its last 10 checkpoints, ms", history, 11)
        await measure("One more turn, ms", turn, 11)
        await measure("A superstep, 1 run, ms", lambda n: count(n, 1), 15, SUPERSTEPS)
        await measure(
            "A superstep, 32 runs at once, ms", lambda n: count(n, 32), 5, 32 * SUPERSTEPS
        )
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--postgres", help="a server's URL, without a database name")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if not (url := arguments.postgres):
            server = Postgres()
            stack.callback(server.remove)
            url = server.url
        files = [str(folder / name) for name in ("ours", "official")]
        sqlite = asyncio.run(compare(files, arguments.turns))
        postgres = asyncio.run(compare([new_database(url), new_database(url)], arguments.turns))
    print("| | Ours, SQLite | Official | Ratio | Ours, Postgres | Official | Ratio |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    for name in sqlite:
        cells = [f"{a:.2f} | {b:.2f} | {a / b:.2f}" for a, b in (sqlite[name], postgres[name])]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
