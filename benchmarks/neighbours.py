"""The soak's second part: small runs are timed beside the worst neighbours that we know."""

import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

from tests.support.server import Deployment

CLIENTS, SECONDS, LOCK_SECONDS = 4, 60, 12


class Neighbours:
    def __init__(self, deployment: Deployment) -> None:
        self.client, self.url = deployment.client(), deployment.environment["DATABASE_URL"]
        self.is_over = threading.Event()

    def measure(self) -> bool:
        """Whether each neighbour ended as it should, and the small runs' p99 is under a second."""
        with ThreadPoolExecutor(CLIENTS + 3) as pool:
            small = [pool.submit(self.small_runs) for _ in range(CLIENTS)]
            bad = [pool.submit(x) for x in (self.hold_locks, self.send_payloads, self.crash)]
            time.sleep(SECONDS)
            self.is_over.set()
        times = [seconds for client in small for seconds in client.result()]
        p50, p99 = statistics.median(times), statistics.quantiles(times, n=100)[98]
        locks, payloads, crashes = (each.result() for each in bad)
        print(f"Beside {locks} locks, {payloads} payloads of 3 MB and {crashes} deadly runs:")
        print(f"{len(times)} small runs, p50 {p50:.3f} s, p99 {p99:.3f} s, most {max(times):.1f} s")
        return p99 < 1

    def small_runs(self) -> list[float]:
        times = []
        while not self.is_over.is_set():
            started = time.monotonic()
            assert self.client.runs.wait(None, "count", input={"steps": 1})["done"] == [0]
            times.append(time.monotonic() - started)
        return times

    def hold_locks(self) -> int:
        """As a view does that calls `start_run()` on a busy thread, and then takes its time."""
        count = 0
        while not self.is_over.is_set():
            thread, steps = self.client.threads.create()["thread_id"], {"steps": 5, "seconds": 0.3}
            run = self.client.runs.create(thread, "count", input=steps)["run_id"]
            with psycopg.connect(self.url) as connection:
                query = "SELECT 1 FROM agentseek_threads_thread WHERE thread_id = %s FOR UPDATE"
                connection.execute(query, [thread])
                self.is_over.wait(LOCK_SECONDS)
            assert self.client.runs.join(thread, run)["done"] == [*range(5)]
            count += 1
        return count

    def send_payloads(self) -> int:
        count = 0
        while not self.is_over.wait(2):
            flood = {"steps": 1, "bytes": 3_000_000}
            *_, last = self.client.runs.stream(None, "flood", input=flood, stream_mode="custom")
            assert last.event == "custom"
            count += 1
        return count

    def crash(self) -> int:
        count = 0
        while not self.is_over.wait(15):
            *_, last = self.client.runs.stream(None, "crash", input={})
            assert last.data["error"] == "WorkerLost"
            count += 1
        return count
