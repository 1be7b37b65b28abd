"""What it costs to keep what models were sent: a long chat's bytes, and a real turn's CPU.

    uv pip install -r benchmarks/requirements.txt
    python -m benchmarks.prompts [--embedded] [--turns 200] [--rounds 6]

Two deployments of `benchmarks.real_agent`'s agent differ only in `agentseek.prompt_days`. They
work at the same time, so that both feel the machine's changes of speed alike.
"""

import argparse
import asyncio
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from pathlib import Path

from benchmarks.harness import Api, connected, cpu_seconds, deployed, query
from benchmarks.real_agent import QUESTION, TURNS, USERS
from tests.support.server import Deployment
from tests.support.services import free_port

_TABLE = "agentseek_runs_promptpage"
_LATE_TURNS = 5


@contextmanager
def with_days(days: int, embedded: bool, model: dict[str, str]) -> Iterator[Deployment]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(Path(__file__).parent / "agent", folder, dirs_exist_ok=True)
        file = Path(folder, "langgraph.json")
        config = json.loads(file.read_text()) | {"agentseek": {"prompt_days": days}}
        file.write_text(json.dumps(config))
        with deployed(embedded, Path(folder), **model) as deployment:
            yield deployment


def stored_bytes(deployment: Deployment) -> int:
    """The table with its indexes, as it is on the disk."""
    if "DATABASE_URL" in deployment.environment:
        return query(deployment, f"SELECT pg_total_relation_size('{_TABLE}')")[0][0]
    names = f"SELECT name FROM sqlite_master WHERE tbl_name = '{_TABLE}'"
    return query(deployment, f"SELECT sum(pgsize) FROM dbstat WHERE name IN ({names})")[0][0]


async def turns(api: Api, thread: str, count: int) -> None:
    for _ in range(count):
        await api.stream(thread, "librarian", "messages-tuple", "values", messages=[QUESTION])


async def milliseconds(deployment: Deployment, api: Api, threads: list[str], count: int) -> float:
    """The CPU of a turn, in all of the deployment's processes and services."""
    ours = deployment.processes[: 2 if deployment.services else 1]
    pids = [*(process.pid for process in ours), *deployment.services.values()]
    before = sum(map(cpu_seconds, pids))
    await asyncio.gather(*(turns(api, x, count) for x in threads))
    # For what is written late.
    await asyncio.sleep(1)
    return (sum(map(cpu_seconds, pids)) - before) * 1000 / (len(threads) * count)


def report(what: str, rounds: list[list[float]]) -> None:
    more = sorted(on / off - 1 for off, on in rounds)
    off, on = map(statistics.median, zip(*rounds, strict=True))
    spread = f"rounds from {more[0]:+.1%} to {more[-1]:+.1%}"
    print(f"{what}: {off:.0f} ms off, {on:.0f} ms on: {statistics.median(more):+.1%} ({spread})")


async def measure(both: list[Deployment], length: int, rounds: int) -> None:
    async with AsyncExitStack() as stack:
        sides = [(x, await stack.enter_async_context(connected(x.url))) for x in both]
        long = [await api.thread() for _, api in sides]
        pairs = list(zip(sides, long, strict=True))
        await asyncio.gather(*(turns(api, x, length) for (_, api), x in pairs))
        off, on = map(stored_bytes, both)
        print(f"A chat of {length} turns takes {(on - off) / 1e6:.2f} MB more")
        if not rounds:
            return

        async def new_chats(deployment: Deployment, api: Api) -> float:
            threads = [await api.thread() for _ in range(USERS)]
            return await milliseconds(deployment, api, threads, TURNS)

        late, early = [], []
        for _ in range(rounds):
            going_on = (milliseconds(*side, [x], _LATE_TURNS) for side, x in pairs)
            late.append(await asyncio.gather(*going_on))
        report("A turn after those", late)
        for _ in range(rounds):
            early.append(await asyncio.gather(*(new_chats(*side) for side in sides)))
        report(f"One of a chat's first {TURNS} turns", early)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedded", action="store_true")
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=6)
    given, port = parser.parse_args(), str(free_port())
    model = {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}", "OPENAI_API_KEY": "none"}
    with ExitStack() as stack:
        both = [stack.enter_context(with_days(days, given.embedded, model)) for days in (0, 14)]
        both[0].spawn([sys.executable, str(Path(__file__).with_name("stand_in.py")), port])
        asyncio.run(measure(both, given.turns, given.rounds))


if __name__ == "__main__":
    main()
