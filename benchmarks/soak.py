"""Many runs, while workers, servers and Redis are killed or frozen at random. Nothing may be lost.

    python -m benchmarks.soak [--embedded] [--runs 2000] [--seed 1] [--chat-seconds 180]

It spares a process that holds a run on its last attempt, since a third death ends a run by design.
Beside each run, an order is paid, and must be paid once: see `benchmarks.payments`.
And a thread's answers, event and deadlines race: see `benchmarks.contests`.
Afterwards a cluster's small runs are timed beside bad neighbours: see `benchmarks.neighbours`.
Last come chats with images, in which memory must level off: see `benchmarks.chats`.
"""

import argparse
import os
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any
from uuid import uuid4

import httpx

from benchmarks.chats import Chats
from benchmarks.contests import Contests
from benchmarks.harness import query
from benchmarks.neighbours import Neighbours
from benchmarks.payments import Payments
from tests.support.following import follow
from tests.support.server import Deployment, Process
from tests.support.services import Postgres, Redis, new_database

STEPS, CLIENTS, FROZEN_SECONDS = 5, 60, 15
# One run in so many has an image in its state.
IMAGE_EVERY, IMAGE_BYTES = 50, 2_000_000


class Soak:
    def __init__(self, deployment: Deployment, redis: Redis | None, seed: int) -> None:
        """Without Redis, one embedded server does everything."""
        self.deployment, self.redis, self.random = deployment, redis, random.Random(seed)
        self.servers = [deployment.serve(wait=False) for _ in range(2 if redis else 1)]
        self.workers = [deployment.worker(wait=False) for _ in range(2 if redis else 0)]
        for process in [*self.servers, *self.workers]:
            process.ready()
        self.urls = [server.url for server in self.servers]
        self.http = httpx.Client(timeout=30, limits=httpx.Limits(max_connections=None))
        self.faults: Counter[str] = Counter()
        self.is_over = threading.Event()

    def wreak_havoc(self) -> None:
        faults, pause = [self.kill_server, self.stop_server], (2, 8)
        if self.redis:
            faults += [self.kill_worker, self.stop_worker, self.freeze_worker, self.kill_redis]
            pause = (0.5, 2)
        while not self.is_over.is_set():
            for fault in self.random.sample(faults, len(faults)):
                if not self.is_over.wait(self.random.uniform(*pause)) and fault():
                    self.faults[fault.__name__] += 1

    def has_last_attempts(self) -> bool:
        sql = """SELECT 1 FROM agentseek_runs_run WHERE ended_at IS NULL
            AND attempt + CASE WHEN status = 'pending' THEN 1 ELSE 0 END > 2"""
        return bool(query(self.deployment, sql))

    def freeze_worker(self) -> bool:
        """With its processes, until its runs have been taken over."""
        if self.has_last_attempts():
            return False
        group = self.random.choice(self.workers).pid
        os.killpg(group, signal.SIGSTOP)
        time.sleep(FROZEN_SECONDS)
        os.killpg(group, signal.SIGCONT)
        return True

    def kill_worker(self) -> bool:
        if self.has_last_attempts():
            return False
        index = self.random.randrange(2)
        self.workers[index].kill()
        self.workers[index] = self.deployment.worker()
        return True

    def stop_worker(self) -> bool:
        index = self.random.randrange(2)
        self.workers[index].stop()
        self.workers[index] = self.deployment.worker()
        return True

    def kill_server(self) -> bool:
        is_spared = not self.redis and self.has_last_attempts()
        return not is_spared and self.replace_server(Process.kill)

    def stop_server(self) -> bool:
        return self.replace_server(Process.stop)

    def replace_server(self, end: Callable[[Process], object]) -> bool:
        index = self.random.randrange(len(self.servers))
        end(self.servers[index])
        self.servers[index] = self.deployment.serve(port=httpx.URL(self.urls[index]).port)
        return True

    def kill_redis(self) -> bool:
        self.redis.stop()
        time.sleep(self.random.uniform(0, 2))
        self.redis.start()
        return True

    def ask(self, method: str, path: str, body: Any = None) -> Any:
        """For requests that are safe to repeat."""
        for tries in range(600):
            try:
                response = self.http.request(
                    method, self.urls[tries % len(self.urls)] + path, json=body
                )
                return response.raise_for_status().json()
            except httpx.TransportError:
                time.sleep(0.1)
        raise TimeoutError(path)

    def start(self, thread: str, url: str, image: str) -> str:
        """A create whose answer was lost may yet have worked, so the client looks first."""
        body = {"assistant_id": "count", "input": {"steps": STEPS, "seconds": 0.1, "text": image}}
        body |= {"stream_mode": "values", "stream_resumable": True, "multitask_strategy": "reject"}
        path = f"/threads/{thread}/runs"
        for _ in range(600):
            try:
                return self.http.post(url + path, json=body).raise_for_status().json()["run_id"]
            except httpx.TransportError:
                time.sleep(0.2)
                url = self.urls[-1 if url == self.urls[0] else 0]
                if runs := self.ask("GET", path):
                    return runs[0]["run_id"]
        raise TimeoutError(path)

    def one_run(self, number: int) -> str:
        """What came of it."""
        thread, events = str(uuid4()), []
        urls = self.urls[:: 1 if number % 2 else -1]
        self.ask("POST", "/threads", {"thread_id": thread, "if_exists": "do_nothing"})
        image = "" if number % IMAGE_EVERY else os.urandom(IMAGE_BYTES // 2).hex()
        path = f"/threads/{thread}/runs/{self.start(thread, urls[0], image)}"
        follow(self.http, urls, path, events)
        status = self.ask("GET", path)["status"]
        state = self.ask("GET", f"/threads/{thread}/state")["values"]
        # A retry begins by repeating the state that it resumes from.
        streamed = [
            *dict.fromkeys(len(data["done"]) for _, name, data in events if name == "values")
        ]
        if status != "success":
            return f"WRONG: ended as {status}"
        if (state["done"], state["text"]) != ([*range(STEPS)], image):
            return "WRONG: state"
        if [int(event[0]) for event in events] != [*range(len(events))]:
            return "WRONG: a gap or a repeat in the ids"
        if streamed != [*range(STEPS + 1)]:
            return "WRONG: a step is missing from the stream"
        attempts = sum(name == "metadata" for _, name, _ in events)
        return "right" if attempts == 1 else "right, after a retry"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedded", action="store_true")
    parser.add_argument("--chat-seconds", type=float, default=180)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    with ExitStack() as stack:
        redis, services = None, {}
        if not given.embedded:
            postgres, redis = Postgres(), Redis()
            stack.callback(postgres.remove)
            stack.callback(redis.stop)
            services = {"DATABASE_URL": new_database(postgres.url), "REDIS_URL": redis.url}
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        soak = Soak(
            stack.enter_context(Deployment(folder, "faults", forks=False, **services)),
            redis,
            given.seed,
        )
        payments = Payments(soak.http, soak.urls, soak.deployment, given.seed)
        contests = Contests(soak.http, soak.urls, soak.deployment, given.seed)
        started = time.monotonic()
        with (
            ThreadPoolExecutor(CLIENTS + 1) as pool,
            ThreadPoolExecutor(CLIENTS // 2) as payers,
            ThreadPoolExecutor(CLIENTS) as rivals,
        ):
            havoc = pool.submit(soak.wreak_havoc)
            try:
                orders = payers.map(payments.order, range(given.runs))
                races = rivals.map(contests.contest, range(given.runs))
                outcomes = Counter(pool.map(soak.one_run, range(given.runs)))
                results, seen = list(orders), list(races)
            finally:
                soak.is_over.set()
            havoc.result()
        outcomes += payments.audit(results) + contests.audit(seen)
        print(f"{given.runs} runs in {time.monotonic() - started:.0f} s, with {dict(soak.faults)}")
        print(dict(outcomes), flush=True)
        are_quick = given.embedded or Neighbours(soak.deployment).measure()
        is_level = Chats(soak.deployment, given.chat_seconds).measure()
    is_right = not any(outcome.startswith("WRONG") for outcome in outcomes)
    raise SystemExit(not (is_right and are_quick and is_level))


if __name__ == "__main__":
    main()
