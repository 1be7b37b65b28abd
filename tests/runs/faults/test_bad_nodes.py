"""Nodes and clients that misbehave, and harm only themselves."""

import socket
import time

import psutil
import pytest

from tests.runs.faults.victim import LEASE, STEPS, Victim
from tests.support.following import server_sent_events
from tests.support.server import Deployment
from tests.support.services import eventually

pytestmark = pytest.mark.processes


@pytest.fixture(scope="module")
def project(mode, services_for, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    with Deployment(folder, "faults", LEASE_SECONDS=LEASE, **services_for(mode)) as deployment:
        yield deployment.start()


def test_a_node_that_blocks_the_loop_for_longer_than_the_lease_runs_once_and_is_named(project):
    victim = Victim(project, "block", after_seconds=1)

    eventually(victim.executed, [0])
    victim.holder().wait_for("The event loop has been blocked")
    time.sleep(LEASE * 1.5)
    victim.open_gate()

    victim.follower.finish()
    assert (victim.status(), victim.executed(), victim.attempts()) == ("success", [0], [1])
    assert 'victims.py", line' in victim.holder().log()
    assert "in blocking" in victim.holder().log()


@pytest.mark.parametrize("graph", ["exit_async", "exit_sync"])
def test_sys_exit_in_a_node_fails_only_that_run(project, graph):
    neighbour = Victim(project).at_gate()

    victim = Victim(project, graph)

    assert victim.follower.finish().data("error") == [{"error": "SystemExit", "message": "3"}]
    assert (victim.status(), victim.thread_status()) == ("error", "error")
    neighbour.open_gate()
    neighbour.assert_whole()
    assert neighbour.attempts() == [1]


def test_a_failure_keeps_its_details_on_the_run_and_shows_clients_the_type_and_message(project):
    victim = Victim(project, input={"steps": 1, "seconds": "soon"})
    victim.follower.finish()

    row = victim.row("failure", "worker")
    shown = victim.client.runs.get(victim.thread, victim.run)

    assert (row["failure"]["error"], row["failure"]["node"]) == ("TypeError", "work")
    assert "victims.py" in row["failure"]["traceback"]
    assert f"-{victim.holder().pid}-" in row["worker"]
    assert shown["error"] == {"error": "TypeError", "message": row["failure"]["message"]}
    assert "victims.py" not in str(shown)
    assert f"[run_id={victim.run} thread_id={victim.thread}] The run failed" in project.logs()


def test_a_node_that_ignores_its_cancellation_does_not_hold_the_thread(project):
    victim = Victim(project, "stubborn")
    eventually(victim.executed, [0])

    victim.client.runs.cancel(victim.thread, victim.run, wait=True)
    victim.open_gate()

    assert victim.status() == "interrupted"
    after = victim.client.runs.wait(victim.thread, "count", input={"steps": 1, "gate": -1})
    assert after["done"] == [0]


@pytest.mark.parametrize("action", ["interrupt", "rollback"])
def test_a_cancel_in_the_first_millisecond_holds_and_frees_the_thread(project, action):
    client, http = project.client(), project.http()
    for _ in range(15):
        thread = client.threads.create()["thread_id"]
        run = client.runs.create(thread, "count", input={"steps": 2, "gate": 0})["run_id"]

        client.runs.cancel(thread, run, action=action, wait=True)

        found = http.get(f"/threads/{thread}/runs/{run}").json()
        assert found.get("status") == ("interrupted" if action == "interrupt" else None)
        assert client.threads.get(thread)["status"] != "busy"
        assert action == "interrupt" or client.threads.get_history(thread) == []


def test_a_client_that_stops_reading_costs_little_memory_and_still_gets_every_event(project):
    client, events = project.client(), 1000
    thread = client.threads.create()["thread_id"]
    fields = {"input": {"steps": events}, "stream_mode": "custom", "after_seconds": 1}
    run = client.runs.create(thread, "flood", **fields)["run_id"]
    request = f"GET /threads/{thread}/runs/{run}/stream HTTP/1.0\r\nHost: localhost\r\n\r\n"
    server = psutil.Process(project.server.pid)
    before = server.memory_info().rss

    readers = [socket.create_connection(("127.0.0.1", project.port)) for _ in range(4)]
    for reader in readers:
        reader.sendall(request.encode())
    client.runs.join(thread, run)
    time.sleep(1)
    growth = server.memory_info().rss - before

    # Each of the four is owed 100 MB.
    assert growth < 120e6
    with readers[0].makefile() as stream:
        while stream.readline().strip():
            pass
        seen = server_sent_events(line.rstrip("\n") for line in stream)
        assert [data["number"] for _, name, data in seen if name == "custom"] == list(range(events))
    for reader in readers:
        reader.close()


def test_a_run_that_takes_too_long_ends_as_a_timeout_and_can_be_continued(
    deploy, mode, services_for
):
    victim = Victim(deploy("faults", RUN_TIMEOUT_SECONDS=5, **services_for(mode)).start())

    [error] = victim.follower.finish().data("error")

    assert "RUN_TIMEOUT_SECONDS" in error["message"]
    assert (victim.status(), victim.thread_status()) == ("timeout", "error")
    victim.open_gate()
    assert victim.client.runs.wait(victim.thread, "count")["done"] == list(range(STEPS))


def test_a_factory_that_raises_a_cancellation_fails_its_run_once(project):
    victim = Victim(project, "torn_factory")

    [error] = victim.follower.finish().data("error")

    assert (error["error"], victim.attempts()) == ("CancelledError", [1])
    assert (victim.status(), victim.thread_status()) == ("error", "error")
