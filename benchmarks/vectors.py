"""How long a semantic search takes without pgvector, and `/ok` beside six searches at once.

    python -m benchmarks.vectors [--items 50000] [--dims 1536] [--postgres]

Without --postgres it uses SQLite. Each item has one vector. The first search reads the vectors from
the database, and the later ones find them in memory. The exit status is 1 if the median of those
is over the limit.
"""

import argparse
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import httpx
import psutil

from benchmarks.harness import check
from tests.support.server import Deployment
from tests.support.services import Postgres, as_plain_role

LIMIT_MS = 200
PROJECT = """
import zlib
import numpy
from langgraph.graph import START, StateGraph

def embed(texts):
    dice = (numpy.random.default_rng(zlib.crc32(text.encode())) for text in texts)
    return [one.standard_normal({dims}).tolist() for one in dice]

graph = StateGraph(dict).add_node("node", lambda state: state).add_edge(START, "node").compile()
"""
FILL = """
from langgraph.store.base import PutOp
from agentseek.store.store import project_store
for start in range(0, {items}, 500):
    project_store().batch(
        PutOp(("notes", str(n % 100)), str(n), {{"text": f"note {{n}}", "n": n, "kind": "note"}})
        for n in range(start, min(start + 500, {items}))
    )
"""
SEARCHES: dict[str, dict[str, Any]] = {
    "all items": {},
    "one namespace of a hundred": {"namespace_prefix": ["notes", "7"]},
    "a filter that all pass": {"filter": {"kind": "note"}},
    "a range that all pass": {"filter": {"n": {"$gte": 0}}},
}


def search_ms(http: httpx.Client, **more: Any) -> float:
    started = time.perf_counter()
    body = {"namespace_prefix": ["notes"], "query": "note 7", **more}
    found = http.post("/store/items/search", json=body, timeout=600).raise_for_status().json()
    check(found["items"][0]["key"] == "7", "the search missed the item that equals its query")
    return (time.perf_counter() - started) * 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=50_000)
    parser.add_argument("--dims", type=int, default=1536)
    parser.add_argument("--postgres", action="store_true")
    arguments = parser.parse_args()
    index = {"embed": "./project.py:embed", "dims": arguments.dims, "fields": ["text"]}
    config = {"graphs": {"graph": "./project.py:graph"}, "store": {"index": index}}
    files = {"project.py": PROJECT.format(dims=arguments.dims)}
    with ExitStack() as stack:
        variables = {}
        if arguments.postgres:
            stack.callback((postgres := Postgres()).remove)
            variables["DATABASE_URL"] = as_plain_role(postgres.url)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        server = Deployment(folder, None, config, files, forks=False, **variables)
        stack.enter_context(server).start().shell(FILL.format(items=arguments.items))
        return measure(server)


def measure(server: Deployment) -> int:
    http, process = server.http(), psutil.Process(server.server.pid)
    before = process.memory_info().rss
    print(f"The first search: {search_ms(http):,.0f} ms")
    medians = []
    for name, more in SEARCHES.items():
        medians.append(statistics.median(search_ms(http, **more) for _ in range(7)))
        print(f"{name.capitalize()}: {medians[-1]:,.0f} ms")
    with ThreadPoolExecutor(6) as pool:
        searches, answers = [pool.submit(search_ms, http) for _ in range(6)], []
        while not all(each.done() for each in searches):
            answers.append(http.get("/ok"))
            time.sleep(0.01)
    print(f"Six at once: the last takes {max(each.result() for each in searches):,.0f} ms")
    slowest = max(each.elapsed.total_seconds() for each in answers) * 1000
    failures = sum(each.is_error for each in answers)
    print(f"/ok meanwhile: at most {slowest:,.0f} ms, and {failures} of {len(answers)} failed")
    print(f"The server has grown by {(process.memory_info().rss - before) / 1e6:,.0f} MB")
    return int(max(medians) > LIMIT_MS or failures > 0)


if __name__ == "__main__":
    sys.exit(main())
