"""Large runs, threads and logs, in a server whose memory is watched."""

import json
import os
import socket
import threading
import time
from contextlib import contextmanager

import psutil
import pytest

from tests.support.server import Deployment
from tests.support.services import eventually

pytestmark = pytest.mark.processes


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("memory"), "faults") as deployment:
        yield deployment.start()


@contextmanager
def growing_by_less_than(project, limit):
    server, is_over = psutil.Process(project.server.pid), threading.Event()
    sizes = [server.memory_info().rss]

    def watch():
        while not is_over.wait(0.01):
            sizes.append(server.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
    print(f"It grew by {(max(sizes) - sizes[0]) / 1e6:.0f} MB")
    assert max(sizes) - sizes[0] < limit


def test_a_client_that_joins_large_events_and_reads_nothing_costs_little(project):
    client = project.client()
    thread = client.threads.create()["thread_id"]
    fields = {"input": {"steps": 30, "bytes": 4_000_000}, "stream_mode": "custom"}
    run = client.runs.create(thread, "flood", stream_resumable=True, **fields)["run_id"]
    client.runs.join(thread, run)
    project.server.stop()
    project.serve()
    path = f"/threads/{thread}/runs/{run}/stream"

    with (
        growing_by_less_than(project, 40e6),
        socket.create_connection(("127.0.0.1", project.port)) as reader,
    ):
        reader.sendall(
            f"GET {path} HTTP/1.0\r\nHost: localhost\r\nLast-Event-ID: -1\r\n\r\n".encode()
        )
        assert b" 200 " in reader.recv(20)
        time.sleep(2)


def test_a_long_history_of_a_large_value_is_sent_as_it_is_read(project):
    client, http = project.client(), project.http()
    thread = client.threads.create()["thread_id"]
    fields = {"input": {"steps": 250, "text": "x" * 1_000_000}, "config": {"recursion_limit": 999}}
    run = client.runs.create(thread, "count", stream_mode="custom", **fields)["run_id"]
    client.runs.join(thread, run)

    with growing_by_less_than(project, 130e6):
        response = http.post(f"/threads/{thread}/history", json={"limit": 1000})

    steps = [state["metadata"]["step"] for state in json.loads(response.content)]
    assert steps == list(range(250, -2, -1))


@pytest.mark.parametrize("seconds", [0, 1.5], ids=["at once", "after a collection found it in use"])
def test_a_failed_run_frees_what_it_took(deploy, mode, services_for, seconds):
    project = deploy("faults", **services_for(mode)).start()
    executing = psutil.Process(project.processes[-1].pid)
    before, given = executing.memory_info().rss, {"bytes": 200_000_000, "seconds": seconds}

    *_, last = project.client().runs.stream(None, "greedy", input=given)

    assert last.data["error"] == "MemoryError"
    eventually(lambda: executing.memory_info().rss - before < 100e6)


def test_a_long_run_frees_its_garbage_as_it_goes(project):
    given = {"input": {"steps": 60, "bytes": 10_000_000}, "config": {"recursion_limit": 99}}

    with growing_by_less_than(project, 350e6):
        assert len(project.client().runs.wait(None, "litter", **given)["done"]) == 60


def test_a_chat_with_a_large_image_does_not_grow_the_server(project):
    client, http = project.client(), project.http()
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "count", input={"steps": 1, "text": os.urandom(2_500_000).hex()})
    body = {"assistant_id": "count", "input": {"steps": 1}, "stream_mode": "values"}

    with growing_by_less_than(project, 300e6):
        for _ in range(30):
            assert len(http.post(f"/threads/{thread}/runs/stream", json=body).content) > 10e6


def test_a_long_search_is_whole_and_in_order(project):
    client = project.client()
    made = [client.threads.create(metadata={"many": True})["thread_id"] for _ in range(45)]

    found = client.threads.search(metadata={"many": True}, limit=44, sort_by="created_at")

    assert [thread["thread_id"] for thread in found] == made[:0:-1]
