"""The soak's last part: chats go on with no fault, some with images, and memory must level off."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.harness import check
from benchmarks.large import with_an_image
from tests.support.server import Deployment

USERS, TURNS, PERIODS = 8, 10, 6
# Every second user begins each chat with an image, of this size times the user's number.
IMAGE_BYTES = 700_000
# The last third of the time may use this much more memory than the middle one.
ALLOWED_GROWTH = 1.1


class Chats:
    def __init__(self, deployment: Deployment, seconds: float) -> None:
        self.deployment, self.deadline = deployment, time.monotonic() + seconds

    def measure(self) -> bool:
        """Whether the memory of all the deployment's processes has levelled off."""
        sizes = []
        with ThreadPoolExecutor(USERS) as pool:
            users = pool.map(self.user, range(USERS))
            while time.monotonic() < self.deadline:
                sizes.append(self.megabytes())
                time.sleep(0.2)
            turns = list(users)
        length = len(sizes) // PERIODS
        medians = [statistics.median(sizes[n * length :][:length]) for n in range(PERIODS)]
        print(f"{sum(turns):,} turns, {sum(turns[1::2]):,} of them in chats with an image")
        print(f"Memory: {sizes[0]:.0f} MB at first, at most {max(sizes):.0f}. By period:", end=" ")
        print(", ".join(f"{x:.0f}" for x in medians))
        return sum(medians[-2:]) < ALLOWED_GROWTH * sum(medians[2:4])

    def megabytes(self) -> float:
        alive = [psutil.Process(x.pid) for x in self.deployment.processes if x.popen.poll() is None]
        alive += [child for process in alive for child in process.children(recursive=True)]
        return sum(process.memory_info().rss for process in alive) / 1e6

    def user(self, number: int) -> int:
        client, turns = self.deployment.client(), 0
        while time.monotonic() < self.deadline:
            thread = client.threads.create()["thread_id"]
            first = with_an_image("What is this?", IMAGE_BYTES * number) if number % 2 else "Hello"
            for turn, message in enumerate([first, *["And now?"] * (TURNS - 1)], 1):
                *_, last = client.runs.stream(thread, "chat", input={"messages": [message]})
                check(len(last.data["messages"]) == 2 * turn, "a message is missing")
            kept = client.threads.get(thread)["values"]["messages"][0]["content"]
            check(kept == (first["content"] if number % 2 else first), "the image has changed")
            client.threads.delete(thread)
            turns += TURNS
        return turns
