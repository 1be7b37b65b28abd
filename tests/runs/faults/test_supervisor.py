"""A worker's supervisor, and executing processes that hog, die or hang."""

import os
import signal

import psutil

from tests.runs.faults.victim import GATE, LEASE, STEPS, Victim
from tests.support.services import eventually


def is_alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_a_node_that_holds_the_gil_runs_once_and_one_past_its_timeout_is_ended(cluster):
    project = cluster(WORKER_PROCESSES=1, RUN_TIMEOUT_SECONDS=LEASE * 3).start()

    slow = Victim(project, "hog", input={"seconds": LEASE * 2})
    slow.follower.finish()
    endless = Victim(project, "hog", input={"seconds": 3600})
    [error] = endless.follower.finish().data("error")

    assert (slow.status(), slow.executed(), slow.attempts()) == ("success", [0], [1])
    assert (endless.status(), error["error"]) == ("timeout", "RunTimeout")


def test_a_killed_process_is_replaced_and_its_runs_do_not_wait_for_the_lease(cluster):
    project = cluster(LEASE_SECONDS=3600)
    worker = project.worker("--processes", "2", wait=False)
    project.serve()
    worker.wait_for(" is ready for ", times=2)
    victim = Victim(project).at_gate()

    os.kill(victim.journal()[-1][1], signal.SIGKILL)
    victim.open_gate()

    victim.assert_whole()
    assert victim.attempts() == [1, 2]
    worker.wait_for(" is ready for ", times=3)
    supervisor = psutil.Process(worker.pid)
    assert supervisor.memory_info().rss < 60e6
    children = [child.pid for child in supervisor.children()]
    assert len(children) == 2
    supervisor.kill()
    eventually(lambda: any(map(is_alive, children)), False)


def test_a_signal_to_the_supervisor_hands_its_runs_over(cluster):
    project = cluster(WORKER_PROCESSES=1).start()
    victim = Victim(project).at_gate()
    leaving = victim.holder()

    leaving.signal(signal.SIGTERM)
    leaving.wait_for("Handing over")
    victim.open_gate()
    assert leaving.popen.wait(60) == 0
    project.worker(WORKER_PROCESSES=0)

    victim.assert_whole()
    assert victim.executed() == list(range(STEPS))


def test_only_the_run_that_kills_its_process_fails_and_the_others_go_on_side_by_side(cluster):
    project = cluster(WORKER_PROCESSES=1).start()
    innocent = [Victim(project).at_gate() for _ in range(5)]

    deadly = Victim(project, "crash")
    [error] = deadly.follower.finish().data("error")
    # All five are at their gates at once.
    eventually(lambda: {victim.status() for victim in innocent}, {"running"}, patience=90)
    for victim in innocent:
        victim.open_gate()

    assert error["error"] == "WorkerLost"
    for victim in innocent:
        victim.assert_whole()


def test_a_deadlocked_process_is_killed_and_only_its_cause_is_blamed(cluster):
    project = cluster(WORKER_PROCESSES=1, WORKER_SILENCE_SECONDS=3, RUN_MAX_ATTEMPTS=2).start()
    neighbour = Victim(project).at_gate()

    blocker = Victim(project, "block")
    [error] = blocker.follower.finish().data("error")
    neighbour.open_gate()

    assert error["error"] == "WorkerLost"
    assert "has been silent" in project.logs()
    neighbour.assert_whole()


def test_a_frozen_process_loses_its_runs_although_its_supervisor_lives(cluster):
    project = cluster(WORKER_PROCESSES=1).start()
    victim = Victim(project).at_gate()
    holder, frozen = victim.holder(), victim.journal()[-1][1]
    project.worker(WORKER_PROCESSES=0)

    os.kill(frozen, signal.SIGSTOP)
    victim.open_gate()
    victim.assert_whole()
    history = victim.client.threads.get_history(victim.thread, limit=100)
    os.kill(frozen, signal.SIGCONT)
    holder.wait_for("no longer this worker's")

    assert victim.executed().count(GATE) == 2
    assert victim.client.threads.get_history(victim.thread, limit=100) == history


def test_a_worker_that_cannot_start_exits_with_an_error(cluster):
    project = cluster(WORKER_PROCESSES=1)
    (project.folder / "victims.py").write_text("raise ValueError('a broken project')")

    done = project.command("runworker")

    assert (done.returncode, "a broken project" in done.stdout) == (1, True)


def test_a_run_waits_for_a_worker_that_has_its_graph(cluster):
    project = cluster()
    (project.folder / "old.json").write_text('{"graphs": {"count": "./victims.py:count"}}')
    project.worker(AGENTSEEK_CONFIG="old.json")
    project.serve()

    new = Victim(project, "hog", input={"seconds": 0})
    Victim(project, input={"steps": STEPS}).assert_whole()
    assert new.status() == "pending"
    why = project.shell(
        "from agentseek.console.runs.page import why_waiting; from runs.models import Run\n"
        f"print(why_waiting(None, Run.objects.get(pk={new.run!r})))"
    )
    project.worker()

    assert "No live worker has the graph" in why
    new.follower.finish()
    assert (new.status(), new.attempts()) == ("success", [1])
