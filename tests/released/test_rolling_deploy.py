"""Processes of the last release and of this one, on one database and one Redis."""

import os

import pytest
import redis

from tests.runs.faults.victim import LEASE, Victim
from tests.support.releases import FORMAT_1, source_of
from tests.support.services import eventually

# The project's other graphs use what the first release lacks.
COUNT_ONLY = {"graphs": {"count": "./victims.py:count"}}


@pytest.mark.parametrize("server_is", ["old", "new"])
def test_old_and_new_workers_hand_a_run_to_each_other(deploy, services_for, tmp_path, server_is):
    old = {"PYTHONPATH": source_of(FORMAT_1, tmp_path / "old")}
    project = deploy("faults", COUNT_ONLY, LEASE_SECONDS=LEASE, **services_for("cluster"))
    old_worker = project.worker(**old)
    assert project.command("migrate").returncode == 0
    project.serve(**(old if server_is == "old" else {}))

    first = Victim(project).at_gate()
    new_worker = project.worker()
    old_worker.popen.terminate()
    old_worker.wait_for("Handing over")
    first.open_gate()
    first.assert_whole()
    assert first.holder() is new_worker

    second = Victim(project).at_gate()
    old_worker = project.worker(**old)
    new_worker.kill()
    second.open_gate()
    second.assert_whole()
    assert second.holder() is old_worker


@pytest.mark.parametrize("old_is", ["server", "server, started last", "worker"])
def test_a_large_state_streams_and_replays_between_releases(deploy, services_for, tmp_path, old_is):
    old = {"PYTHONPATH": source_of(FORMAT_1, tmp_path / "old")}
    project = deploy("faults", COUNT_ONLY, **services_for("cluster"))
    assert project.command("migrate").returncode == 0
    steps = [
        lambda: project.serve(**({} if old_is == "worker" else old)),
        lambda: project.worker(**(old if old_is == "worker" else {})),
    ]
    for start in steps if old_is == "server" else reversed(steps):
        start()
    client, given = project.client(), {"steps": 3, "text": os.urandom(50_000).hex()}
    thread = client.threads.create()["thread_id"]

    with redis.Redis.from_url(project.environment["REDIS_URL"]) as broker:
        # Whoever serves hears the worker through the first release's group, and need not poll.
        group = f"{project.environment['CELERY_QUEUE']}*notices"
        eventually(lambda: len(broker.pubsub_channels(group)), 1)
    live = list(client.runs.stream(thread, "count", input=given, stream_resumable=True))

    replayed = client.runs.join_stream(thread, live[0].data["run_id"], last_event_id="-1")
    assert list(replayed) == live
    assert client.threads.get(thread)["values"] == live[-1].data == given | {"done": [0, 1, 2]}
