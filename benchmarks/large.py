"""What large things cost an embedded server in memory and on disk.

python -m benchmarks.large [--only failures image image_with_a_key essay]
"""

import argparse
import base64
import os
import statistics
import time
from typing import Any

import psutil

from benchmarks.harness import check, cpu_seconds, deployed, query
from tests.support.server import Deployment

TURNS, TOKENS = 50, 20_000


def with_an_image(text: str, size: int) -> dict[str, Any]:
    url = "data:image/png;base64," + base64.b64encode(os.urandom(size * 3 // 4)).decode()
    parts = [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}]
    return {"role": "user", "content": parts}


def _megabytes(deployment: Deployment) -> float:
    return psutil.Process(deployment.server.pid).memory_info().rss / 1e6


def _stream(deployment: Deployment, thread: str, graph: str, mode: str, **given: Any) -> int:
    """The bytes that the client got."""
    body = {"assistant_id": graph, "input": given, "stream_mode": mode, "stream_resumable": True}
    with deployment.http().stream("POST", f"/threads/{thread}/runs/stream", json=body) as response:
        return sum(map(len, response.raise_for_status().iter_raw()))


def failures() -> str:
    with deployed(embedded=True) as deployment:
        client, before = deployment.client(), _megabytes(deployment)
        for _ in range(3):
            *_, last = client.runs.stream(None, "greedy", input={"left": 400_000_000})
            check(last.data["error"] == "MemoryError", "the run did not fail")
        time.sleep(1)
        return f"Three runs that take 400 MB and fail keep {_megabytes(deployment) - before:.0f} MB"


def image(**variables: str) -> str:
    with deployed(embedded=True, **variables) as deployment:
        thread, pid = deployment.client().threads.create()["thread_id"], deployment.server.pid
        sizes, written, cpu = [_megabytes(deployment)], [], cpu_seconds(pid)
        for message in [with_an_image("What is this?", 5_000_000), *["And now?"] * (TURNS - 1)]:
            got = _stream(deployment, thread, "conversation", "values", messages=[message])
            check(got > 10_000_000, "the image is not in both states")
            sizes.append(_megabytes(deployment))
            written.append(psutil.Process(pid).io_counters().write_bytes / 1e6)
        return (
            f"{TURNS} turns after a 5 MB image grow the server from {sizes[0]:.0f} MB by at most"
            f" {max(sizes) - sizes[0]:.0f} MB, and by {statistics.median(sizes) - sizes[0]:.0f} in"
            f" the median. A later turn writes {(written[-1] - written[1]) / (TURNS - 2):.2f} MB,"
            f" and a turn takes {(cpu_seconds(pid) - cpu) * 1000 / TURNS:.0f} ms of CPU"
        )


def image_with_a_key() -> str:
    return "With a key: " + image(LANGGRAPH_AES_KEY=os.urandom(16).hex())


def essay() -> str:
    with deployed(embedded=True) as deployment:
        thread, started = deployment.client().threads.create()["thread_id"], time.monotonic()
        got = _stream(deployment, thread, "essayist", "messages", left=TOKENS, pause=0.002)
        stored = sum(
            query(deployment, f"SELECT total(length(data)) FROM agentseek_{table}")[0][0]
            for table in ("runs_event", "checkpoints_blob")
        )
        return (
            f"A reply of {TOKENS:,} tokens in the mode `messages` sends {got / 1e6:,.0f} MB and"
            f" stores {stored / 1e6:.1f} MB, in {time.monotonic() - started:.0f} s with"
            f" {cpu_seconds(deployment.server.pid):.0f} s of CPU"
        )


def main() -> None:
    scenarios = {each.__name__: each for each in (failures, image, image_with_a_key, essay)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=scenarios, default=scenarios)
    for name in parser.parse_args().only:
        print(scenarios[name](), flush=True)


if __name__ == "__main__":
    main()
