"""The server's speed, alone or as a ratio to peers in the same run.

    python -m benchmarks.server [--embedded] [--peer NAME=http://127.0.0.1:PORT] [--rounds 3]

It starts AgentSeek itself. A peer must be serving benchmarks/project/langgraph.json on loopback.
A run with a wrong answer is counted as an error, and not as work done.
"""

import argparse
import asyncio
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import aiohttp
import orjson

from benchmarks.harness import Api, WrongAnswer, check, connected, deployed

Figures = dict[str, float]


class Target:
    """The scenarios, against one server. Each returns its figures by name."""

    def __init__(self, api: Api, seconds: float) -> None:
        self.api, self.seconds, self.errors = api, seconds, 0
        self.chat, self.owner = "", uuid4().hex

    async def one_run(self) -> Figures:
        thread = await self.api.thread()
        body = {"assistant_id": "loop", "input": {"left": 1, "pause": 0}}

        async def wait() -> None:
            result = await self.api.call(f"/threads/{thread}/runs/wait", body)
            check(orjson.loads(result).get("left") == 0, "wrong result")

        return {
            "One-node run, streamed, p50 (ms)": await self._median(partial(self._count, thread, 1)),
            "One-node run, waited for, p50 (ms)": await self._median(wait),
        }

    async def first_token(self) -> Figures:
        async def first() -> float:
            thread, started = await self.api.thread(), time.time()
            return (await self._speak(thread, 5))[0][0] - started

        return {"First token, p50 (ms)": await self._median(first)}

    async def throughput(self) -> Figures:
        return {
            "32 users, streamed (runs/s)": await self._rate(32, 1, self._count),
            "8 users, 20 steps a run (supersteps/s)": await self._rate(8, 20, self._count),
            "16 streams (tokens/s)": await self._rate(16, 1000, self._speak),
        }

    async def lag(self) -> Figures:
        streams = await self._together(16, lambda thread: self._speak(thread, 150, pause=0.02))
        lags = [arrived - made for tokens in streams if tokens for arrived, made in tokens]
        return {"Token lag, p99 (ms)": statistics.quantiles(lags, n=100)[-1] * 1000}

    async def sleepers(self) -> Figures:
        threads = [await self.api.thread() for _ in range(500)]
        started = time.monotonic()
        await asyncio.gather(*(self._try(self._count(x, 1, pause=2)) for x in threads))
        return {"500 runs that sleep 2 s (s)": time.monotonic() - started}

    async def long_chat(self) -> Figures:
        if not self.chat:
            self.chat = await self.api.thread()
            for _ in range(200):
                await self._try(self._turn())
        path = f"/threads/{self.chat}"
        state, history = [(f"{path}/state",), (f"{path}/history", {"limit": 10})]
        return {
            "200-turn chat: state (ms)": await self._median(partial(self._read, *state)),
            "200-turn chat: ten states (ms)": await self._median(partial(self._read, *history)),
            "200-turn chat: one more turn (ms)": await self._median(self._turn, times=5),
        }

    async def search(self) -> Figures:
        query = {"metadata": {"customer": f"{self.owner}-0"}, "limit": 20}

        async def fill(owner: int) -> None:
            for _ in range(100):
                await self.api.thread(customer=f"{self.owner}-{owner}")

        async def find() -> None:
            check(len(orjson.loads(await self.api.call("/threads/search", query))) == 20, "no page")

        if not orjson.loads(await self.api.call("/threads/search", query)):
            await asyncio.gather(*map(fill, range(50)))
        return {"Search in 5,000 threads, p50 (ms)": await self._median(find)}

    async def _count(self, thread: str, steps: int, pause: float = 0) -> None:
        events = await self.api.stream(thread, "loop", "values", left=steps, pause=pause)
        check([data["left"] for _, data in events] == [*range(steps, -1, -1)], "wrong steps")

    async def _speak(self, thread: str, count: int, pause: float = 0) -> list[tuple[float, float]]:
        """When each token arrived, and when it was made."""
        events = await self.api.stream(thread, "speaker", "messages-tuple", left=count, pause=pause)
        tokens = [(at, x.split("@")) for at, data in events for x in data[0]["content"].split()]
        check([int(token[0]) for _, token in tokens] == [*range(count)], "wrong tokens")
        return [(arrived, float(token[1])) for arrived, token in tokens]

    async def _turn(self) -> float:
        question, started = {"role": "user", "content": uuid4().hex}, time.time()
        events = await self.api.stream(self.chat, "conversation", "values", messages=[question])
        check(len(events) == 2, "wrong events")
        check(events[1][1]["messages"][-2]["content"] == question["content"], "wrong turn")
        return events[1][0] - started

    async def _read(self, path: str, body: Any = None) -> None:
        check(len(await self.api.call(path, body)) > 200 * 1024, "the chat is not all there")

    async def _try(self, work: Awaitable[Any]) -> Any:
        """False if it went wrong."""
        try:
            return await work
        except (WrongAnswer, aiohttp.ClientError, TimeoutError):
            self.errors += 1
            return False

    async def _together(self, users: int, work: Callable[[str], Awaitable[Any]]) -> list[Any]:
        threads = [await self.api.thread() for _ in range(users)]
        return await asyncio.gather(*(self._try(work(thread)) for thread in threads))

    async def _median(self, work: Callable[[], Awaitable[Any]], times: int = 1000) -> float:
        """In milliseconds. `work` may return the seconds that count."""
        samples, deadline = [], time.monotonic() + self.seconds
        for _ in range(times):
            started = time.monotonic()
            if (seconds := await self._try(work())) is not False:
                samples.append(seconds or time.monotonic() - started)
            if time.monotonic() > deadline:
                break
        return statistics.median(samples or [math.nan]) * 1000

    async def _rate(self, users: int, size: int, work: Callable[[str, int], Any]) -> float:
        times: list[float] = []

        async def user(thread: str) -> int:
            done = 0
            times.append(time.monotonic())
            while time.monotonic() < times[0] + self.seconds:
                done += await self._try(work(thread, size)) is not False
            return done

        runs = sum(await self._together(users, user))
        return runs * size / (time.monotonic() - times[0])


SCENARIOS = ("one_run", "first_token", "throughput", "lag", "sleepers", "long_chat", "search")


async def compare(urls: dict[str, str], scenarios: list[str], rounds: int, seconds: float) -> int:
    """Print a table of medians, and return our errors."""
    samples: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(
        lambda: defaultdict(list)
    )
    async with AsyncExitStack() as stack:
        targets = {
            name: Target(await stack.enter_async_context(connected(url)), seconds)
            for name, url in urls.items()
        }
        for scenario in scenarios:
            for turn in range(rounds):
                for name in list(targets)[:: -1 if turn % 2 else 1]:
                    for figure, value in (await getattr(targets[name], scenario)()).items():
                        samples[figure][name].append(value)
    ours, *peers = urls
    print(f"| | {ours} |" + "".join(f" {peer} | Times better |" for peer in peers))
    print("|---|--:|" + "--:|--:|" * len(peers))
    for figure, values in samples.items():
        own, *others = (statistics.median(values[name]) for name in urls)
        ratios = [own / other if figure.endswith("/s)") else other / own for other in others]
        cells = [f" {_short(x)} | {ratio:.1f} |" for x, ratio in zip(others, ratios, strict=True)]
        print(f"| {figure} | {_short(own)} |" + "".join(cells))
    print(
        f"| Errors | {targets[ours].errors} |" + "".join(f" {targets[x].errors} | |" for x in peers)
    )
    return targets[ours].errors


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _peer(text: str) -> tuple[str, str]:
    name, _, url = text.partition("=")
    if urlsplit(url).hostname != "127.0.0.1":
        raise argparse.ArgumentTypeError("a peer is NAME=http://127.0.0.1:PORT")
    return name, url


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedded", action="store_true")
    parser.add_argument("--peer", type=_peer, action="append", default=[])
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="for each timed loop")
    given = parser.parse_args()
    with deployed(given.embedded) as deployment:
        urls = {"AgentSeek": deployment.url, **dict(given.peer)}
        errors = asyncio.run(compare(urls, given.only, given.rounds, given.seconds))
    raise SystemExit(1 if errors else 0)


if __name__ == "__main__":
    main()
