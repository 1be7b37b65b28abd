"""Workers and servers that are killed, stopped or frozen in the middle of a run."""

import signal

import httpx
import pytest

from tests.runs.faults.victim import GATE, Victim
from tests.support.services import eventually

ONCE, GATE_TWICE = [0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 3, 4, 5]


def test_another_worker_resumes_a_killed_ones_run_at_the_unfinished_node(cluster):
    victim = Victim(cluster().start(workers=2)).at_gate()

    victim.holder().kill()
    victim.open_gate()

    victim.assert_whole()
    assert victim.executed() == GATE_TWICE
    assert victim.attempts() == [1, 2]
    assert victim.outcomes() == ["worker lost"]
    assert "agentseek_run_retries 1.0" in victim.deployment.http().get("/metrics").text


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_killed_embedded_server_resumes_at_restart_without_waiting_for_a_lease(
    deploy, database, request
):
    url = request.getfixturevalue("postgres_url") if database == "postgres" else ""
    project = deploy("faults", DATABASE_URL=url, LEASE_SECONDS=3600).start()
    victim = Victim(project).at_gate()

    project.server.kill()
    victim.open_gate()
    project.serve(port=project.port)

    victim.assert_whole()
    assert victim.executed() == GATE_TWICE
    replayed = project.client().runs.join_stream(victim.thread, victim.run, last_event_id="-1")
    assert [(part.id, part.event, part.data) for part in replayed] == victim.follower.events


def test_sigterm_hands_a_run_over_at_the_step_boundary_and_spends_no_attempt(cluster):
    victim = Victim(cluster(LEASE_SECONDS=30).start(workers=2)).at_gate()
    leaving = victim.holder()

    leaving.signal(signal.SIGTERM)
    leaving.wait_for("Handing over")
    victim.open_gate()

    victim.assert_whole()
    assert victim.executed() == ONCE
    assert [pid == leaving.pid for _, pid in victim.journal()] == [x <= GATE for x in ONCE]
    assert victim.outcomes() == ["handed over"]
    assert leaving.popen.wait(60) == 0


@pytest.mark.parametrize(("drain", "executed"), [(60, ONCE), (0, GATE_TWICE)], ids=["step", "cut"])
def test_a_stopped_embedded_server_leaves_its_run_to_the_next(deploy, drain, executed):
    project = deploy("faults", DRAIN_SECONDS=drain).start()
    victim = Victim(project).at_gate()

    project.server.signal(signal.SIGTERM)
    if drain:
        project.server.wait_for("Handing over")
        victim.open_gate()
    assert project.server.popen.wait(60) == 0
    victim.open_gate()
    project.serve(port=project.port)

    victim.assert_whole()
    assert victim.executed() == executed
    assert victim.outcomes() == ["handed over"]


@pytest.mark.parametrize("is_killed", [False, True], ids=["stopped", "killed"])
def test_a_subagent_goes_on_where_it_was_and_its_caller_catches_nothing(deploy, is_killed):
    project = deploy("faults", DRAIN_SECONDS=6).start()
    victim = Victim(project, "delegating")
    eventually(lambda: GATE in victim.executed(), patience=60)

    if is_killed:
        project.server.kill()
    else:
        project.server.signal(signal.SIGTERM)
        project.server.wait_for("Handing over")
    victim.open_gate()
    project.server.popen.wait(60)
    project.serve(port=project.port)

    result = project.client().runs.join(victim.thread, victim.run)
    assert result == {"done": ONCE, "steps": len(ONCE), "gate": GATE}
    assert victim.executed() == (GATE_TWICE if is_killed else ONCE)


def test_losing_a_server_touches_no_run_and_clients_resume_on_another(cluster):
    project = cluster()
    servers = [project.serve(wait=False) for _ in range(3)]
    for process in [*servers, project.worker(wait=False)]:
        process.ready()
    victim = Victim(project, urls=[server.url for server in servers]).at_gate()
    path = f"{servers[1].url}/threads/{victim.thread}/runs/{victim.run}/stream"

    # A server that goes away is not a client that leaves.
    with httpx.stream("GET", path, params={"cancel_on_disconnect": True}, timeout=30) as watching:
        servers[0].kill()
        assert servers[1].stop() == 0
        with pytest.raises(httpx.TransportError):
            watching.read()
    victim.open_gate()

    victim.assert_whole()
    assert (victim.executed(), victim.attempts()) == (ONCE, [1])
    assert victim.follower.connections >= 3


def test_a_worker_that_wakes_after_its_lease_can_write_nothing(cluster):
    victim = Victim(cluster().start(workers=2)).at_gate()
    frozen, client = victim.holder(), victim.client

    frozen.signal(signal.SIGSTOP)
    victim.open_gate()
    victim.assert_whole()
    history = client.threads.get_history(victim.thread, limit=100)
    frozen.signal(signal.SIGCONT)
    frozen.wait_for("no longer this worker's")

    assert victim.executed() == GATE_TWICE
    assert client.threads.get_history(victim.thread, limit=100) == history
    replayed = client.runs.join_stream(victim.thread, victim.run, last_event_id="-1")
    assert [(part.id, part.event, part.data) for part in replayed] == victim.follower.events


def test_a_cancel_holds_while_the_only_worker_is_dead(cluster):
    victim = Victim(cluster().start()).at_gate()

    victim.holder().kill()
    victim.client.runs.cancel(victim.thread, victim.run, wait=True)

    victim.follower.finish()
    thread = victim.client.threads.get(victim.thread)
    assert (victim.status(), thread["status"]) == ("interrupted", "interrupted")
    assert thread["values"]["done"] == victim.executed()[:-1] == [0, 1, 2]


def test_a_run_that_kills_its_worker_three_times_ends_as_an_error_and_says_so(deploy):
    project = deploy("faults").start()
    neighbour = Victim(project).at_gate()
    victim = Victim(project, "crash")

    for restart in range(3):
        project.server.popen.wait(60)
        if restart == 1:
            neighbour.open_gate()
        project.serve(port=project.port)

    [error] = victim.follower.finish().data("error")
    assert error["error"] == "WorkerLost"
    assert "died 3 times" in error["message"]
    assert (victim.status(), victim.thread_status()) == ("error", "error")
    assert victim.executed() == [0, 0, 0]
    assert len(victim.row("earlier_attempts")["earlier_attempts"]) == 3
    eventually(neighbour.status, "success")
