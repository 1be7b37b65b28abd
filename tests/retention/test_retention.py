"""Time passes by moving a row's dates back, so that no test races the sweeper."""

import re

import pytest

from tests.crons.inside import inside_of
from tests.support.server import Deployment
from tests.support.services import eventually

A_YEAR = 365 * 24 * 60
TTL = {"default_ttl": A_YEAR, "sweep_interval_minutes": 0.003, "sweep_limit": 2}
AGE = """Thread.objects.filter(pk__in=ids).update(
    updated_at=now() - timedelta(days=days), expires_at=now())"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, mode, services_for):
    variables = {"LEASE_SECONDS": 4, "RUN_EVENTS_TTL_SECONDS": 3600, **services_for(mode)}
    folder, config = tmp_path_factory.mktemp("retention"), {"checkpointer": {"ttl": TTL}}
    deployment = Deployment(folder, "scheduled", config, **variables)
    with deployment, inside_of(deployment) as deployment.inside:
        yield deployment.start()


@pytest.fixture
def client(site):
    site.inside("retention.stopping.delete_threads(Thread.objects.all())")
    return site.client()


def used_thread(client, **fields):
    """One with a run and three checkpoints."""
    thread = client.threads.create(**fields)["thread_id"]
    client.runs.wait(thread, "notes", input={"log": ["first"]})
    return thread


def age(site, days, *threads):
    site.inside(AGE, ids=threads, days=days)


def threads_of(client):
    return {thread["thread_id"] for thread in client.threads.search(limit=1000)}


def rows(site, thread):
    counts = "[x.objects.filter(thread_id=thread).count() for x in (Run, Event, Checkpoint)]"
    return site.inside(counts, thread=thread)


def history(client, thread):
    return len(client.threads.get_history(thread, limit=100))


def test_a_thread_goes_with_all_its_rows_after_the_default_ttl_or_its_own(site, client):
    old, young = used_thread(client), used_thread(client)
    brief, lasting = used_thread(client, ttl=60), used_thread(client, ttl=10 * A_YEAR)

    age(site, 1, young, brief)
    age(site, 400, old, lasting)

    eventually(lambda: threads_of(client), {young, lasting})
    assert rows(site, old) == [0, 0, 0]
    assert history(client, young) == 3


def test_a_ttl_runs_out_by_itself(client):
    client.threads.create(ttl={"ttl": 0.005})

    eventually(lambda: threads_of(client), set())


def test_a_thread_that_changed_since_its_date_was_set_gets_a_later_one(site, client):
    thread = used_thread(client)

    client.threads.update_state(thread, {"log": ["edited"]})

    dates = "[(x.expires_at == x.expiry) for x in Thread.objects.all()]"
    eventually(lambda: site.inside(dates), [True])


def test_keep_latest_leaves_the_state_and_applies_again_after_the_next_run(site, client):
    thread = used_thread(client, ttl={"ttl": 60, "strategy": "keep_latest"})

    for turns in (1, 2):
        age(site, 1, thread)
        eventually(lambda: history(client, thread), 1)
        assert site.inside("Thread.objects.get().expires_at") is None
        assert client.threads.get_state(thread)["values"]["log"] == ["first", "noted"] * turns
        client.runs.wait(thread, "notes", input={"log": ["first"]})
        assert site.inside("Thread.objects.get().expires_at > now()")


def test_a_busy_thread_is_spared_and_its_time_starts_again_when_its_run_ends(site, client):
    busy, idle = used_thread(client), used_thread(client)
    run = client.runs.create(busy, "notes", input={"until": busy})

    age(site, 400, busy)
    age(site, 400, idle)
    eventually(lambda: threads_of(client), {busy})
    (site.folder / busy).touch()

    assert client.runs.join(busy, run["run_id"])["log"] == ["first", "noted", "noted"]
    eventually(lambda: site.inside("Thread.objects.get().expires_at > now()"))


def test_a_thread_does_not_expire_while_a_cron_is_scheduled_on_it(site, client):
    scheduled, plain = (client.threads.create()["thread_id"] for _ in range(2))
    cron = client.crons.create_for_thread(scheduled, "notes", schedule="0 9 29 2 *")

    age(site, 400, scheduled, plain)
    eventually(lambda: threads_of(client), {scheduled})
    client.crons.delete(cron["cron_id"])

    eventually(lambda: threads_of(client), set())


ONE_SWEEP = """
from unittest.mock import patch
with patch("django.utils.timezone.now", return_value=now() + timedelta(days=400)):
    asyncio.run(retention.sweep_threads())
"""


def test_one_sweep_takes_no_more_threads_than_its_limit(site, client):
    for _ in range(5):
        client.threads.create()

    assert site.inside("Thread.objects.count()", ONE_SWEEP) == 3


PROTECTED = """
from unittest.mock import patch
from django.db.models import ProtectedError, signals

def protect(instance, **_):
    if str(instance.pk) == thread:
        raise ProtectedError("An order refers to it.", set())

signals.pre_delete.connect(protect, Thread)
with patch("django.utils.timezone.now", return_value=now() + timedelta(days=400)):
    outcomes = [retention.expire_threads(25) for _ in range(2)]
signals.pre_delete.disconnect(protect, Thread)
"""


def test_a_thread_that_cannot_be_deleted_holds_up_no_other(site, client):
    protected, _, _ = (client.threads.create()["thread_id"] for _ in range(3))

    assert site.inside("outcomes", PROTECTED, thread=protected) == [(3, 3), (0, 0)]
    assert threads_of(client) == {protected}


def test_an_event_log_goes_when_its_time_is_up_and_the_run_stays(site, client):
    thread = used_thread(client)
    client.runs.wait(thread, "notes", input={})
    resumable = client.runs.create(thread, "notes", input={}, stream_resumable=True)["run_id"]
    client.runs.join(thread, resumable)
    lifetimes = "[(x.log_expires_at - x.ended_at).seconds for x in Run.objects.order_by('run_at')]"
    assert site.inside(lifetimes)[1:] == [30, 3600]

    site.inside("Run.objects.exclude(pk=run).update(log_expires_at=now())", run=resumable)

    eventually(lambda: site.inside("{str(x.run_id) for x in Event.objects.all()}"), {resumable})
    assert len(client.runs.list(thread)) == 3


def test_a_stateless_thread_is_discarded_once_nobody_can_be_reading_its_log(site, client):
    for _ in range(2):
        client.runs.wait(None, "notes", input={}, on_completion="delete")
    client.runs.wait(None, "notes", input={}, on_completion="keep")
    done, read, kept = site.inside("[str(x.pk) for x in Thread.objects.order_by('created_at')]")
    assert threads_of(client) == {kept}

    site.inside("Run.objects.filter(thread=t).update(log_expires_at=now() + timedelta(1))", t=read)
    site.inside("Run.objects.exclude(thread=t).update(log_expires_at=now())", t=read)
    site.inside("Thread.objects.exclude(discard_at=None).update(discard_at=now())")

    eventually(lambda: site.inside("{str(x.pk) for x in Thread.objects.all()}"), {read, kept})
    assert rows(site, done) == [0, 0, 0]


def test_an_idle_sweep_is_one_query(site, client):
    idle = "[queries(x, 25) for x in (retention.expire_threads, retention.discard_threads)]"

    assert site.inside(idle) == [1, 1]


COMMAND = """
from io import StringIO
from django.core.management import CommandError, call_command
try:
    call_command("prune", *arguments, stdout=(output := StringIO()))
except CommandError as error:
    output.write(str(error))
"""


def prune(site, *arguments):
    return site.inside("output.getvalue()", COMMAND, arguments=arguments)


def stored(site, thread):
    return site.http().get(f"/threads/{thread}/storage").json()["total_bytes"]


def test_prune_deletes_old_threads_but_none_that_is_busy_or_scheduled(site, client):
    old, young, busy, scheduled = (used_thread(client) for _ in range(4))
    empty = [client.threads.create()["thread_id"] for _ in range(30)]
    client.runs.create(busy, "notes", input={}, after_seconds=3600)
    client.crons.create_for_thread(scheduled, "notes", schedule="0 9 29 2 *")
    age(site, 29, young)
    age(site, 31, old, busy, scheduled, *empty)

    forecast = prune(site, "--older-than", "30d", "--dry-run")
    assert len(threads_of(client)) == 34
    done = site.command("prune", "--older-than", "30d")

    assert re.match(
        r"Would delete 31 threads with 1 run and 3 checkpoints, freeing [1-9]", forecast
    )
    assert (done.returncode, done.stdout) == (0, forecast.replace("Would delete", "Deleted"))
    assert threads_of(client) == {young, busy, scheduled}
    assert rows(site, old) == [0, 0, 0]


ORDERS = """
from django.db import models

class Order(models.Model):
    __module__ = "threads.models"
    thread = models.ForeignKey(Thread, models.PROTECT, db_constraint=False)

with connection.schema_editor() as editor:
    editor.create_model(Order)
"""


def test_a_dry_run_does_not_count_a_thread_that_a_host_model_protects(site, client):
    protected, plain = (client.threads.create()["thread_id"] for _ in range(2))
    site.inside("Order.objects.create(thread_id=thread).pk", ORDERS, thread=protected)
    age(site, 31, protected, plain)

    forecast = prune(site, "--older-than", "30d", "--dry-run")
    done = prune(site, "--older-than", "30d")

    site.inside("connection.cursor().execute('DELETE FROM agentseek_threads_order') and None")
    assert forecast.startswith("Would delete 1 thread ")
    assert done == forecast.replace("Would delete", "Deleted")


def test_prune_can_keep_the_latest_state_and_says_what_that_frees(site, client):
    old, young = used_thread(client), used_thread(client)
    age(site, 1, old)
    arguments, before = ("--older-than", "12h", "--keep-latest"), stored(site, old)

    forecast = prune(site, *arguments, "--dry-run")
    assert history(client, old) == 3
    done = prune(site, *arguments)

    amount, unit = re.match(
        r"Deleted 2 checkpoints of 1 thread, freeing (\S+)\s(\w+)", done
    ).groups()
    freed = float(amount) * {"bytes": 1, "KB": 1024}[unit]
    assert freed == pytest.approx(before - stored(site, old), abs=52)
    assert done == forecast.replace("Would delete", "Deleted")
    assert (history(client, old), history(client, young)) == (1, 3)
    assert client.threads.get_state(old)["values"]["log"] == ["first", "noted"]
    assert prune(site, *arguments).startswith("Deleted 0 checkpoints of 0 threads")


@pytest.mark.parametrize("bad", ["30", "-1d", "soon", "9999999999d"])
def test_prune_refuses_an_age_that_it_cannot_read(site, bad):
    assert re.search("such as 30d|too long ago", prune(site, f"--older-than={bad}"))
