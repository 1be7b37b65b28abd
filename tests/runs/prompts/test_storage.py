"""How much is stored, and what is left when some of it goes."""

from datetime import timedelta

import pytest
from django.db.models import F

from agentseek.core.db.bridge import atomic
from agentseek.core.db.sealed_fields import own_customer
from runs.models import Run
from runs.prompts import deletion, volumes
from runs.prompts.models import PromptPage
from tests.encryption.support import MARKER, WITH_HANDLERS, clinic, columns_with_marker
from tests.runs.prompts.support import (
    GRAPHS,
    calls_of,
    finish,
    going_on,
    held,
    noise,
    pages_of,
    stored_bytes,
    stored_text,
    texts,
    turn,
)
from tests.support.in_process import InProcess
from tests.support.services import eventually


def expire(*runs):
    with atomic():
        old = PromptPage.objects.filter(run__in=runs)
        old.update(created_at=F("created_at") - timedelta(days=14))
        assert deletion.expire(set())


def wait_for_its_page(client, run):
    """Another run's commit takes a lingering page along."""
    eventually(lambda: turn(client, "by_hand", "hello") and run.prompt_pages.exists())


WAYS = {
    "expiry": lambda client, run: expire(run),
    "api": lambda client, run: client.runs.delete(str(run.thread_id), str(run.pk)),
    "orm": lambda client, run: Run.objects.filter(pk=run.pk).delete(),
}


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_chat_grows_by_what_is_new_whichever_process_takes_a_turn(client):
    """Each call has a new prompt of 4 KB, and two subagents take turns."""
    run, sizes = None, []
    for number in range(12):
        if number % 2:
            volumes.remembered.cache_clear()
        run = turn(client, "agent", f"use read {'ann' if number % 2 else 'bob'} read", run)
        # With what a row and its indexes take.
        sizes.append(stored_bytes(run) + 200 * pages_of(run).count())

    assert (sizes[-1] - sizes[3]) / 8 < 1_500_000 / 200
    state = client.threads.get(str(run.thread_id))["values"]["messages"]
    assert texts(calls_of(run)[-1])[1:] == [message["content"] for message in state[:-1]]


@pytest.mark.parametrize("way", WAYS)
def test_later_calls_stay_whole_and_what_only_the_deleted_held_is_gone(client, way):
    shared = noise(600)
    doomed = turn(client, "by_hand", f"{shared} only here")
    changed = turn(client, "by_hand", f"{shared} changed", doomed)
    last = turn(client, "by_hand", f"{shared} changed again", doomed)
    assert stored_bytes(doomed) < 2 * len(shared) + 600

    WAYS[way](client, doomed)

    assert "only here" not in stored_text(last)
    after = turn(client, "by_hand", f"{shared} only here", last)
    kept = [texts(call) for run in (changed, last, after) for call in calls_of(run)]
    assert kept == [[f"{shared} {end}"] for end in ("changed", "changed again", "only here")]
    assert calls_of(changed)[0].before is None


def test_a_run_goes_on_whole_while_the_calls_that_it_builds_on_expire(client):
    earlier = turn(client, "agent", "use read")
    run = held(client, "agent", "use read wait", earlier)
    wait_for_its_page(client, run)

    expire(earlier)
    going_on.set()

    run = finish(client, run)
    state = [x["content"] for x in client.threads.get(str(run.thread_id))["values"]["messages"]]
    assert run.status == "success"
    assert [texts(call)[1:] for call in calls_of(run)] == [state[:5], state[:7], state[:9]]
    assert calls_of(earlier) == [None, None]


def test_a_rollback_leaves_nothing_of_its_run(client):
    earlier = turn(client, "agent", "first")
    doomed = held(client, "agent", "regretted wait", earlier)
    wait_for_its_page(client, doomed)
    assert "regretted" in stored_text(doomed)

    run = turn(client, "agent", "second", earlier, multitask_strategy="rollback")

    assert "regretted" not in stored_text(run)
    assert texts(calls_of(run)[0])[1:] == ["first", "Done.", "second"]


def test_the_calls_go_with_their_thread(client):
    run = turn(client, "agent", "use read")
    assert pages_of(run).exists()

    client.threads.delete(str(run.thread_id))

    assert not pages_of(run).exists()


def test_a_full_volume_is_followed_by_one_that_needs_nothing_of_it(client, monkeypatch):
    earlier = turn(client, "agent", "first")
    monkeypatch.setattr(volumes.Volume, "is_full", True)
    run = turn(client, "agent", "second", earlier)

    assert calls_of(run)[0].before.page.run_id == earlier.pk
    pages_of(run).filter(run=earlier).delete()
    assert texts(calls_of(run)[0])[1:] == ["first", "Done.", "second"]


@pytest.mark.slow
@pytest.mark.parametrize("off", [{"prompt_days": 0}, {"tracing": False}])
def test_turning_it_off_records_nothing_and_removes_what_was_kept(tmp_path, off):
    database = {"DATABASE_URL": f"sqlite:///{tmp_path}/kept.sqlite3"}
    with InProcess(tmp_path / "on", graphs=GRAPHS, **database) as server:
        run = turn(server.start().client(), "agent", "first")
        assert pages_of(run).exists()

    with InProcess(tmp_path / "off", None, {"agentseek": off}, graphs=GRAPHS, **database) as server:
        client = server.start().client()
        eventually(pages_of(run).exists, False)
        assert turn(client, "agent", "second", run).status == "success"
        assert not pages_of(run).exists()


@pytest.mark.slow
def test_a_fraction_of_a_day_is_obeyed(serve):
    config = {"agentseek": {"prompt_days": 0.3 / 86400}}
    client = serve(None, config, graphs=GRAPHS, LEASE_SECONDS="3").client()

    run = turn(client, "agent", "first")

    eventually(pages_of(run).exists, False)


@pytest.mark.slow
def test_a_page_that_a_deletion_rewrites_keeps_its_customers_key(tmp_path):
    with clinic(tmp_path, f"sqlite:///{tmp_path}/kept.sqlite3", WITH_HANDLERS) as server:
        client = server.client(**{"X-Encryption-Context": '{"tenant": "a"}'})
        first = turn(client, "clinic", MARKER)
        second = turn(client, "clinic", MARKER, first)

        expire(first)

        assert texts(calls_of(second)[0]) == [MARKER]
        assert {own_customer(page) for page in pages_of(second)} == {own_customer(second)} != {None}
        assert columns_with_marker() == set()
