"""No work is lost, repeated or stalled because a clock is wrong."""

import time
from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F
from django.utils.timezone import now

from agentseek.core import clock
from runs.crons.models import Cron
from runs.limits.models import RecentCreate
from runs.models import Run
from runs.webhooks.models import Delivery
from tests.runs.webhooks.receiver import Receiver
from tests.support.api import refused
from tests.support.in_process import InProcess
from tests.support.services import eventually
from threads.models import Thread

HOUR = timedelta(hours=1)
SHIFTED = {"shifted.py": "import wrong_clock\nfrom victims import count"}
ONE_A_MINUTE = {"agentseek": {"limits": {"runs_per_minute": 1}}}


@pytest.mark.processes
@pytest.mark.parametrize("shift", [3600, -3600])
def test_a_server_and_a_worker_that_disagree_keep_postgres_time(tmp_path, services_for, shift):
    config = {
        "graphs": {"count": "./shifted.py:count"},
        "webhooks": {"url": {"disable_loopback": False, "require_https": False}},
    }
    variables = {"LEASE_SECONDS": 2, "RUN_TIMEOUT_SECONDS": 600, **services_for("cluster")}
    with (
        InProcess(tmp_path, "faults", config, SHIFTED, **variables) as project,
        Receiver() as receiver,
    ):
        project.serve(CLOCK_SHIFT=shift)
        project.worker(CLOCK_SHIFT=-shift)
        client, began_at = project.client(), now()
        thread, one = client.threads.create()["thread_id"], {"steps": 1}
        receiver.statuses = [503]

        client.runs.create(thread, "count", input=one | {"gate": 0})
        eventually(Run.objects.filter(status="running").exists)
        client.runs.create(thread, "count", input=one, after_seconds=1, webhook=receiver.url)
        later = client.runs.create(None, "count", input=one, after_seconds=1800)["run_id"]
        soon = (began_at + HOUR / 2).strftime("%M %H * * *")
        client.crons.create("count", schedule=soon, input=one)
        client.crons.create("count", schedule="* * * * * *", input=one)
        # Meanwhile the reapers could take the first run for overdue.
        eventually(lambda: Run.objects.filter(status="success").count() >= 3)
        (project.folder / f"{thread}.open").touch()
        eventually(lambda: [x.attempts for x in Delivery.objects.filter(status="delivered")], [2])

        runs = Run.objects.filter(thread_id=thread).order_by("created_at")
        assert [(run.status, run.attempt) for run in runs] == [("success", 1)] * 2
        # A process knows Postgres's time only to within a round trip, so two may differ a little.
        for run in runs:
            for moment in (run.created_at, run.started_at, run.ended_at):
                assert began_at - HOUR / 60 < moment < now() + HOUR / 60
        assert (receiver.count(), Run.objects.get(pk=later).status) == (2, "pending")
        assert Cron.objects.get(schedule=soon).last_fired_at is None


@pytest.mark.parametrize("shift", [HOUR, -HOUR])
def test_one_slow_answer_does_not_leave_a_wrong_clock_off(
    tmp_path, services_for, monkeypatch, shift
):
    delays = [0.4]

    def slow_at_first(execute, *query):
        delay = delays.pop() if delays else 0
        time.sleep(delay)
        execute(*query)
        time.sleep(delay)

    with InProcess(tmp_path, "faults", **services_for("postgres")):
        monkeypatch.setattr(clock.timezone, "now", lambda: now() + shift)
        with connection.execute_wrapper(slow_at_first):
            clock.synchronize()

        before, told, after = now(), clock.now(), now()

    assert not delays
    assert before - timedelta(seconds=0.3) < told < after + timedelta(seconds=0.3)


@pytest.mark.slow
def test_after_the_clock_is_set_back_a_threads_runs_go_on_in_order(serve, database, services_for):
    project = serve("faults", LEASE_SECONDS=1, **services_for(database))
    client = project.client()
    thread = client.threads.create()["thread_id"]

    def create(**options):
        return client.runs.create(thread, "count", input={"steps": 1}, **options)["run_id"]

    ids = [create(after_seconds=7200) for _ in range(2)]
    ahead = F("created_at") + HOUR
    Thread.objects.update(updated_at=F("updated_at") + HOUR)
    Run.objects.update(created_at=ahead, run_at=ahead)
    ids.append(create())
    eventually(Run.objects.active().exists, False)
    ids.append(create(after_seconds=0.1))
    eventually(Run.objects.active().exists, False)

    assert [str(run.pk) for run in Run.objects.order_by("started_at")] == ids


def test_a_run_from_the_future_stays_behind_the_later_ones(serve, database, services_for):
    client = serve("faults", **services_for(database)).client()
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "count", input={"steps": 1}, metadata={"turn": 0})
    Thread.objects.update(updated_at=F("updated_at") + HOUR)
    Run.objects.update(created_at=F("created_at") + HOUR)

    for turn in (1, 2):
        client.runs.wait(thread, "count", input={"steps": 1}, metadata={"turn": turn})
        client.threads.update_state(thread, {"text": "edited"})

    assert [run["metadata"]["turn"] for run in client.runs.list(thread)] == [2, 1, 0]


def test_after_the_clock_is_set_back_a_rate_counts_from_now(serve):
    client = serve("faults", ONE_A_MINUTE).client()
    client.runs.wait(None, "count", input={"steps": 1})
    RecentCreate.objects.update(at=F("at") + HOUR)

    client.runs.wait(None, "count", input={"steps": 1})

    with refused(429, "runs_per_minute"):
        client.runs.create(None, "count")
