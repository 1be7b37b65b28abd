"""A deployment of `benchmarks/project` on services of its own, and a quick client for it."""

import shutil
import sqlite3
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
import orjson
import psutil
import psycopg

from tests.support.server import Deployment
from tests.support.services import Postgres, Redis, new_database

PROJECT = Path(__file__).parent / "project"


class WrongAnswer(Exception):
    pass


def check(is_right: bool, what: str) -> None:
    if not is_right:
        raise WrongAnswer(what)


@contextmanager
def deployed(embedded: bool = False, project: Path = PROJECT, **more: str) -> Iterator[Deployment]:
    """One `serve` and one `runworker` on Postgres and Redis, or `serve` alone on SQLite."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        shutil.copytree(project, folder, dirs_exist_ok=True)
        variables, services = {"N_WORKERS": "600"}, {}
        if not embedded:
            postgres, redis = Postgres(), Redis()
            stack.callback(postgres.remove)
            stack.callback(redis.stop)
            variables |= {"DATABASE_URL": new_database(postgres.url), "REDIS_URL": redis.url}
            services = {"Postgres": postgres.process.pid, "Redis": redis.process.pid}
        deployment = stack.enter_context(Deployment(folder, forks=False, **variables | more))
        deployment.services = services
        yield deployment.start()


@contextmanager
def connection_to(deployment: Deployment) -> Iterator[Any]:
    """To the deployment's database, of either kind. The end of the block commits."""
    if url := deployment.environment.get("DATABASE_URL"):
        with psycopg.connect(url) as connection:
            yield connection
    else:
        [file] = deployment.folder.rglob("*.sqlite3")
        with closing(sqlite3.connect(file, timeout=60)) as database, database:
            yield database


def query(deployment: Deployment, sql: str) -> list[Any]:
    with connection_to(deployment) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else []


def rows_by_key(deployment: Deployment, sql: str) -> dict[int, list[Any]]:
    """For a query of two columns."""
    found = defaultdict(list)
    for key, value in query(deployment, sql):
        found[key].append(value)
    return found


def cpu_seconds(pid: int, with_children: bool = True) -> float:
    process = psutil.Process(pid)
    if not with_children:
        return sum(process.cpu_times()[:2])
    total = 0.0
    # The parent last: a child that has just ended is counted in its times.
    for each in [*process.children(recursive=True), process]:
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


class Api:
    """The SDK would spend more time on an event than the server does."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.session = session

    async def call(self, path: str, body: Any = None) -> bytes:
        method = "GET" if body is None else "POST"
        async with self.session.request(method, path, json=body) as response:
            check(response.status == 200, f"{path} gave {response.status}")
            return await response.read()

    async def thread(self, **metadata: str) -> str:
        return orjson.loads(await self.call("/threads", {"metadata": metadata}))["thread_id"]

    async def stream(
        self, thread: str, graph: str, mode: str, *other_modes: str, **given: Any
    ) -> list[tuple[float, Any]]:
        """The arrival time and the data of each event of the first mode."""
        body = {"assistant_id": graph, "input": given, "stream_mode": [mode, *other_modes]}
        body |= {"multitask_strategy": "enqueue", "stream_resumable": mode != "values"}
        arrivals = []
        async with self.session.post(f"/threads/{thread}/runs/stream", json=body) as response:
            check(response.status == 200, f"a stream gave {response.status}")
            async for chunk in response.content.iter_any():
                arrivals.append((time.time(), chunk))
        events, name, rest = [], b"", b""
        for arrived, chunk in arrivals:
            *lines, rest = (rest + chunk).split(b"\n")
            for field, _, value in (line.partition(b":") for line in lines):
                name = value.strip() if field == b"event" else name
                check(name != b"error", "a run failed")
                if field == b"data" and name.decode() == mode.removesuffix("-tuple"):
                    events.append((arrived, orjson.loads(value)))
        return events


@asynccontextmanager
async def connected(url: str) -> AsyncIterator[Api]:
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    async with aiohttp.ClientSession(url, connector=connector) as session:
        yield Api(session)
