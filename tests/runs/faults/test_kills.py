"""Kills from outside make suspects of innocent runs, which must not suffer for it."""

from collections import Counter

import pytest

from runs.models import Run
from tests.support.in_process import InProcess
from tests.support.services import eventually

pytestmark = pytest.mark.processes

# With one spare, a cluster cannot give each group a process.
VARIABLES = {"LEASE_SECONDS": 2, "WORKER_PROCESSES": 1, "WORKER_SPARE_PROCESSES": 1}


def statuses():
    return Counter(Run.objects.values_list("status", "attempt"))


def kill_twice(project, runs):
    """With this many runs going, none of which ends by itself."""
    project.serve()
    client, is_cluster = project.client(), "REDIS_URL" in project.environment
    if is_cluster:
        project.worker()
    for _ in range(runs):
        thread = client.threads.create()["thread_id"]
        client.runs.create(thread, "count", input={"steps": 1, "gate": 0})
    for attempt in (1, 2):
        eventually(statuses, {("running", attempt): runs}, patience=90)
        project.processes[-1].kill()
        if is_cluster:
            project.worker()
        else:
            project.serve(port=project.port)


def test_after_two_kills_all_runs_go_on_and_none_is_requeued(tmp_path, mode, services_for):
    with InProcess(tmp_path, "faults", **VARIABLES, **services_for(mode)) as project:
        kill_twice(project, runs=30)

        eventually(statuses, {("running", 3): 30}, patience=90)


def test_a_suspect_is_not_blamed_for_a_deadly_run_that_comes_after_the_kills(tmp_path):
    with InProcess(tmp_path, "faults", **VARIABLES) as project:
        kill_twice(project, runs=2)
        innocent, client = list(Run.objects.all()), project.client()

        def is_going(runs):
            if project.server.popen.poll() is not None:
                project.serve(port=project.port)
            return runs.active().exists()

        client.runs.create(client.threads.create()["thread_id"], "crash", input={})
        deadly = Run.objects.filter(graph_id="crash")
        eventually(lambda: is_going(deadly), False, patience=200)
        for run in innocent:
            (project.folder / f"{run.thread_id}.open").touch()
        eventually(lambda: is_going(Run.objects.all()), False, patience=90)

        assert deadly.get().error["error"] == "WorkerLost"
        assert Run.objects.filter(status="success").count() == len(innocent)
