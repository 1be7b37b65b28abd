"""Rows that no longer matter do not stay for ever."""

from datetime import timedelta

from django.utils.timezone import now

from runs.limits import tenants
from runs.limits.models import RecentCreate, RefusalCount
from runs.models import Event
from tests.support.api import EMPTY
from tests.support.in_process import InProcess
from tests.support.services import eventually


def test_old_refusals_are_purged_along_with_old_creates(tmp_path):
    with InProcess(tmp_path, "main") as project:
        project.migrate()
        RecentCreate.objects.create(tenant="ann", at=now() - timedelta(hours=1))
        for days in (40, 50, 1):
            RefusalCount.objects.create(day=now() - timedelta(days), tenant="ann", reason="any")

        assert [tenants.purge(2), tenants.purge(2)] == [2, 1]
        assert (RecentCreate.objects.count(), RefusalCount.objects.count()) == (0, 1)


def test_the_last_event_of_a_rollback_expires_as_the_runs_log_would(serve, database, services_for):
    variables = {"RUN_EVENTS_TTL_SECONDS": 0, "LEASE_SECONDS": 1, **services_for(database)}
    client = serve("main", **variables).client()
    thread = client.threads.create()["thread_id"]

    def roll_back(**options):
        run = client.runs.create(thread, "steps", input=EMPTY, after_seconds=3600, **options)
        client.runs.cancel(thread, run["run_id"], action="rollback")
        return run["run_id"]

    # A log that is not resumable has half a minute.
    kept = roll_back()
    roll_back(stream_resumable=True)

    eventually(lambda: [str(event.run_id) for event in Event.objects.all()], [kept])
