"""Time passes by moving a row's dates back, so that no test races the sweeper."""

import asyncio
import re
from contextlib import contextmanager
from datetime import timedelta
from io import StringIO
from unittest.mock import patch

import pytest
from django.apps import apps
from django.core.management import CommandError, call_command
from django.db import connection, models
from django.db.models import signals
from django.utils.timezone import now

from checkpoints.models import Checkpoint
from runs import retention
from runs.lifecycle.deletion import delete_threads
from runs.models import Event, Run
from tests.support.in_process import InProcess
from tests.support.queries import queries
from tests.support.services import eventually
from threads.models import Thread

A_YEAR = 365 * 24 * 60
TTL = {"default_ttl": A_YEAR, "sweep_interval_minutes": 0.003, "sweep_limit": 2}


@pytest.fixture(scope="module")
def site(tmp_path_factory, database, services_for):
    variables = {"LEASE_SECONDS": 4, "RUN_EVENTS_TTL_SECONDS": 3600, **services_for(database)}
    folder, config = tmp_path_factory.mktemp("retention"), {"checkpointer": {"ttl": TTL}}
    deployment = InProcess(folder, "scheduled", config, **variables)
    with deployment:
        yield deployment.start()


@pytest.fixture
def client(site):
    delete_threads(Thread.objects.all())
    return site.client()


def used_thread(client, **fields):
    """One with a run and three checkpoints."""
    thread = client.threads.create(**fields)["thread_id"]
    client.runs.wait(thread, "notes", input={"log": ["first"]})
    return thread


def age(days, *threads):
    dates = {"updated_at": now() - timedelta(days=days), "expires_at": now()}
    Thread.objects.filter(pk__in=threads).update(**dates)


def threads_of(client):
    return {thread["thread_id"] for thread in client.threads.search(limit=1000)}


def rows(thread):
    return [x.objects.filter(thread_id=thread).count() for x in (Run, Event, Checkpoint)]


def history(client, thread):
    return len(client.threads.get_history(thread, limit=100))


def test_a_thread_goes_with_all_its_rows_after_the_default_ttl_or_its_own(client):
    old, young = used_thread(client), used_thread(client)
    brief, lasting = used_thread(client, ttl=60), used_thread(client, ttl=10 * A_YEAR)

    age(1, young, brief)
    age(400, old, lasting)

    eventually(lambda: threads_of(client), {young, lasting})
    assert rows(old) == [0, 0, 0]
    assert history(client, young) == 3


@pytest.mark.slow
def test_a_ttl_runs_out_by_itself(client):
    client.threads.create(ttl={"ttl": 0.005})

    eventually(lambda: threads_of(client), set())


def test_a_thread_that_changed_since_its_date_was_set_gets_a_later_one(client):
    thread = used_thread(client)

    client.threads.update_state(thread, {"log": ["edited"]})

    eventually(lambda: [(x.expires_at == x.expiry) for x in Thread.objects.all()], [True])


def test_keep_latest_leaves_the_state_and_applies_again_after_the_next_run(client):
    thread = used_thread(client, ttl={"ttl": 60, "strategy": "keep_latest"})

    for turns in (1, 2):
        age(1, thread)
        eventually(lambda: history(client, thread), 1)
        assert Thread.objects.get().expires_at is None
        assert client.threads.get_state(thread)["values"]["log"] == ["first", "noted"] * turns
        client.runs.wait(thread, "notes", input={"log": ["first"]})
        assert Thread.objects.get().expires_at > now()


@pytest.mark.slow
def test_a_busy_thread_is_spared_and_its_time_starts_again_when_its_run_ends(site, client):
    busy, idle = used_thread(client), used_thread(client)
    run = client.runs.create(busy, "notes", input={"until": busy})

    age(400, busy)
    age(400, idle)
    eventually(lambda: threads_of(client), {busy})
    (site.folder / busy).touch()

    assert client.runs.join(busy, run["run_id"])["log"] == ["first", "noted", "noted"]
    eventually(lambda: Thread.objects.get().expires_at > now())


def test_a_thread_does_not_expire_while_a_cron_is_scheduled_on_it(client):
    scheduled, plain = (client.threads.create()["thread_id"] for _ in range(2))
    cron = client.crons.create_for_thread(scheduled, "notes", schedule="0 9 29 2 *")

    age(400, scheduled, plain)
    eventually(lambda: threads_of(client), {scheduled})
    client.crons.delete(cron["cron_id"])

    eventually(lambda: threads_of(client), set())


@contextmanager
def years_later(site):
    """The same project and database, while the server and its sweeper are stopped."""
    later = now() + timedelta(days=400)
    with (
        InProcess(site.folder, **site.environment),
        patch("django.utils.timezone.now", return_value=later),
    ):
        yield


def test_one_sweep_takes_no_more_threads_than_its_limit(site, client):
    for _ in range(5):
        client.threads.create()

    with years_later(site):
        asyncio.run(retention.sweep_threads())

    assert Thread.objects.count() == 3


def test_a_thread_that_cannot_be_deleted_holds_up_no_other(site, client):
    protected, _, _ = (client.threads.create()["thread_id"] for _ in range(3))

    def protect(instance, **_):
        if str(instance.pk) == protected:
            raise models.ProtectedError("An order refers to it.", set())

    signals.pre_delete.connect(protect, Thread)
    try:
        with years_later(site):
            outcomes = [retention.expire_threads(25) for _ in range(2)]
    finally:
        signals.pre_delete.disconnect(protect, Thread)

    assert outcomes == [(3, 3), (0, 0)]
    assert threads_of(client) == {protected}


def test_an_event_log_goes_when_its_time_is_up_and_the_run_stays(client):
    thread = used_thread(client)
    client.runs.wait(thread, "notes", input={})
    resumable = client.runs.create(thread, "notes", input={}, stream_resumable=True)["run_id"]
    client.runs.join(thread, resumable)
    lifetimes = [(x.log_expires_at - x.ended_at).seconds for x in Run.objects.order_by("run_at")]
    assert lifetimes[1:] == [30, 3600]

    Run.objects.exclude(pk=resumable).update(log_expires_at=now())

    eventually(lambda: {str(x.run_id) for x in Event.objects.all()}, {resumable})
    assert len(client.runs.list(thread)) == 3


@pytest.mark.slow
def test_a_stateless_thread_is_discarded_once_nobody_can_be_reading_its_log(client):
    for _ in range(2):
        client.runs.wait(None, "notes", input={}, on_completion="delete")
    client.runs.wait(None, "notes", input={}, on_completion="keep")
    done, read, kept = [str(x.pk) for x in Thread.objects.order_by("created_at")]
    assert threads_of(client) == {kept}

    Run.objects.filter(thread=read).update(log_expires_at=now() + timedelta(1))
    Run.objects.exclude(thread=read).update(log_expires_at=now())
    Thread.objects.exclude(discard_at=None).update(discard_at=now())

    eventually(lambda: {str(x.pk) for x in Thread.objects.all()}, {read, kept})
    assert rows(done) == [0, 0, 0]


def test_an_idle_sweep_is_one_query(client):
    idle = [queries(x, 25) for x in (retention.expire_threads, retention.discard_threads)]

    assert idle == [1, 1]


def prune(*arguments):
    output = StringIO()
    try:
        call_command("prune", *arguments, stdout=output)
    except CommandError as error:
        output.write(str(error))
    return output.getvalue()


def stored(site, thread):
    return site.http().get(f"/threads/{thread}/storage").json()["total_bytes"]


@pytest.mark.processes
def test_prune_deletes_old_threads_but_none_that_is_busy_or_scheduled(site, client):
    old, young, busy, scheduled = (used_thread(client) for _ in range(4))
    empty = [client.threads.create()["thread_id"] for _ in range(30)]
    client.runs.create(busy, "notes", input={}, after_seconds=3600)
    client.crons.create_for_thread(scheduled, "notes", schedule="0 9 29 2 *")
    age(29, young)
    age(31, old, busy, scheduled, *empty)

    forecast = prune("--older-than", "30d", "--dry-run")
    assert len(threads_of(client)) == 34
    done = site.command("prune", "--older-than", "30d")

    assert re.match(
        r"Would delete 31 threads with 1 run and 3 checkpoints, freeing [1-9]", forecast
    )
    assert (done.returncode, done.stdout) == (0, forecast.replace("Would delete", "Deleted"))
    assert threads_of(client) == {young, busy, scheduled}
    assert rows(old) == [0, 0, 0]


@pytest.fixture
def orders(site):
    """A host's model, for the length of one test."""

    class Order(models.Model):
        __module__ = Thread.__module__
        thread = models.ForeignKey(Thread, models.PROTECT, db_constraint=False)

    with connection.schema_editor() as editor:
        editor.create_model(Order)
    # The server may have been filling Django's cache of relations while the model was made.
    apps.clear_cache()
    yield Order.objects
    del apps.all_models[Order._meta.app_label]["order"], Thread.order_set
    apps.clear_cache()
    with connection.schema_editor() as editor:
        editor.delete_model(Order)


def test_a_dry_run_does_not_count_a_thread_that_a_host_model_protects(client, orders):
    protected, plain = (client.threads.create()["thread_id"] for _ in range(2))
    orders.create(thread_id=protected)
    age(31, protected, plain)

    forecast = prune("--older-than", "30d", "--dry-run")
    done = prune("--older-than", "30d")

    assert forecast.startswith("Would delete 1 thread ")
    assert done == forecast.replace("Would delete", "Deleted")


def test_prune_can_keep_the_latest_state_and_says_what_that_frees(site, client):
    old, young = used_thread(client), used_thread(client)
    age(1, old)
    arguments, before = ("--older-than", "12h", "--keep-latest"), stored(site, old)

    forecast = prune(*arguments, "--dry-run")
    assert history(client, old) == 3
    done = prune(*arguments)

    amount, unit = re.match(
        r"Deleted 2 checkpoints of 1 thread, freeing (\S+)\s(\w+)", done
    ).groups()
    freed = float(amount) * {"bytes": 1, "KB": 1024}[unit]
    assert freed == pytest.approx(before - stored(site, old), abs=52)
    assert done == forecast.replace("Would delete", "Deleted")
    assert (history(client, old), history(client, young)) == (1, 3)
    assert client.threads.get_state(old)["values"]["log"] == ["first", "noted"]
    assert prune(*arguments).startswith("Deleted 0 checkpoints of 0 threads")


@pytest.mark.parametrize("bad", ["30", "-1d", "soon", "9999999999d"])
def test_prune_refuses_an_age_that_it_cannot_read(site, bad):
    assert re.search("such as 30d|too long ago", prune(f"--older-than={bad}"))
