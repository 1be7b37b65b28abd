"""The soak's waits. Answers, events and deadlines race, and each thread goes on exactly once."""

import random
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple
from uuid import uuid4

import httpx

from benchmarks.harness import query, rows_by_key
from tests.support.server import Deployment

_SECONDS, _PATIENCE = 6, 600
_WENT_ON = "SELECT number, result FROM went_on"
_RUNS = """SELECT CAST(metadata ->> 'contest' AS integer), status FROM agentseek_runs_run
    WHERE graph_id = 'waiting'"""
_KEPT = """SELECT CAST(t.metadata ->> 'contest' AS integer), 1 FROM agentseek_runs_keptevent e
    JOIN agentseek_threads_thread t ON t.thread_id = e.thread_id"""


class Seen(NamedTuple):
    accepted: list[str]
    # Whether the event had been accepted before its wait's deadline.
    is_in_time: bool
    results: list[str]


class Contests:
    def __init__(
        self, http: httpx.Client, urls: list[str], deployment: Deployment, seed: int
    ) -> None:
        self.http, self.urls, self.deployment = http, urls, deployment
        self.random = random.Random(seed)
        query(deployment, "CREATE TABLE went_on (number integer, result text)")

    def contest(self, number: int) -> Seen:
        """Two answers come at about the question's deadline. The event is early, close or late."""
        path, is_early = f"/threads/{uuid4()}", number % 4 == 0
        run = {"assistant_id": "waiting", "metadata": {"contest": number}}
        given = {"input": {"number": number, "seconds": _SECONDS}, "if_not_exists": "create"}
        self.send("POST", f"{path}/runs", run | given)
        event = "POST", f"{path}/events", {"name": "paid", "data": "paid"}
        if is_early:
            self.send(*event)
            # Under kills, even this event may get through only after its deadline.
            accepted_at = time.time()

        def answer(word: str) -> bool:
            self.sleep_until_about(question["until"])
            command = {"resume": {question["interrupt_id"]: word}}
            return self.send("POST", f"{path}/runs", run | {"command": command}) is not None

        question = self.poll(f"{path}/waits", lambda waits: waits)[-1]
        with ThreadPoolExecutor(2) as pool:
            words = ["yes", "no"]
            accepted = [x for x, won in zip(words, pool.map(answer, words), strict=True) if won]
        until = self.poll(f"{path}/waits", lambda waits: len(waits) > 1)[0]["until"]
        if not is_early:
            self.sleep_until_about(until)
            self.send(*event)
            accepted_at = time.time()
        is_in_time = accepted_at < datetime.fromisoformat(until).timestamp()
        thread = self.poll(path, lambda thread: thread["status"] in ("idle", "error"))
        return Seen(accepted, is_in_time, thread["values"]["results"])

    def sleep_until_about(self, moment: str) -> None:
        left = datetime.fromisoformat(moment).timestamp() - time.time()
        time.sleep(max(left + self.random.uniform(-0.4, 0.1), 0))

    def poll(self, path: str, is_ready: Callable[[Any], Any]) -> Any:
        for _ in range(_PATIENCE * 2):
            if is_ready(found := self.send("GET", path)):
                return found
            time.sleep(0.3)
        raise TimeoutError(f"{path} is stuck at {found}")

    def send(self, method: str, path: str, body: Any = None) -> Any:
        """None stands for a 409. A tenth of the responses count as lost on their way."""
        request = {"json": body, "headers": {"Idempotency-Key": str(uuid4())}}
        for _ in range(_PATIENCE):
            with suppress(httpx.TransportError):
                response = self.http.request(
                    method, self.random.choice(self.urls) + path, **request
                )
                if response.status_code != 503 and self.random.random() > 0.1:
                    is_late = response.status_code == 409
                    return None if is_late else response.raise_for_status().json()
            time.sleep(0.1)
        raise TimeoutError(path)

    def audit(self, contests: list[Seen]) -> Counter[str]:
        went_on, runs, kept = (rows_by_key(self.deployment, x) for x in (_WENT_ON, _RUNS, _KEPT))

        def outcome(number: int, seen: Seen) -> str:
            if runs[number] != ["success"] * 3:
                return f"WRONG: its runs ended as {runs[number]}"
            if len(seen.results) != 2 or sorted(went_on[number]) != sorted(seen.results):
                return f"WRONG: it went on with {went_on[number]}, and kept {seen.results}"
            answer, payment = seen.results
            if [answer] != (seen.accepted or ["lapsed"]):
                return f"WRONG: {seen.accepted} was accepted, and the node got {answer}"
            if len(kept[number]) != (payment == "unpaid"):
                return f"WRONG: it went on {payment}, and {len(kept[number])} events are kept"
            if seen.is_in_time and payment == "unpaid":
                return "WRONG: its event came in time, and was passed over"
            return f"went on once, {'answered' if seen.accepted else answer} and {payment}"

        return Counter(outcome(*pair) for pair in enumerate(contests))
