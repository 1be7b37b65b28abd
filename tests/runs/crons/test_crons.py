"""Crons behind per-user auth. In a cluster the server and the worker both schedule."""

import asyncio
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from django.utils.timezone import now
from langgraph_sdk.errors import NotFoundError, PermissionDeniedError

from runs.crons import firing
from runs.crons.models import Cron
from tests.support.in_process import InProcess
from tests.support.queries import queries
from tests.support.services import eventually

YEARLY, EVERY_SECOND = "0 9 29 2 *", "* * * * * *"
KEY = "sk-very-private"


@pytest.fixture(scope="module")
def site(tmp_path_factory, mode, services_for):
    folder, config = tmp_path_factory.mktemp("crons"), {"auth": {"path": "./owners.py:auth"}}
    deployment = InProcess(folder, "scheduled", config, LEASE_SECONDS=5, **services_for(mode))
    with deployment:
        yield deployment.start()


class Person:
    def __init__(self, site, name=None):
        self.name = name or uuid4().hex
        header = {"Authorization": f"Bearer token-of-{self.name}"}
        self.client, self.http = site.client(**header), site.http(**header)
        self.crons = self.client.crons
        self.thread = self.client.threads.create()["thread_id"]

    def schedule(self, schedule=YEARLY, assistant="notes", **fields):
        fields = {"schedule": schedule, "input": {"log": []}} | fields
        return self.crons.create_for_thread(self.thread, assistant, **fields)["cron_id"]

    def get(self, cron):
        return self.http.get(f"/runs/crons/{cron}")

    def runs(self):
        return self.client.runs.list(self.thread, limit=1000)

    def statuses(self):
        return [run["status"] for run in self.runs()]

    def values(self):
        return self.client.threads.get(self.thread)["values"]


@pytest.fixture
def ann(site):
    person = Person(site)
    yield person
    Cron.objects.set_enabled(False)


def fire(*crons):
    assert Cron.objects.filter(pk__in=crons).update(next_run_date=now()) == len(crons)


def column(cron, name):
    return getattr(Cron.objects.get(pk=cron), name)


@pytest.mark.slow
def test_a_cron_fires_again_and_again_as_its_creator_until_it_is_paused(ann):
    cron = ann.schedule(EVERY_SECOND, metadata={"topic": "tea"})

    eventually(lambda: ann.statuses().count("success") >= 2)
    paused = ann.crons.update(cron, enabled=False)

    run = ann.runs()[0]
    assert (paused["next_run_date"], paused["user_id"]) == (None, ann.name)
    assert run["metadata"].items() >= {"owner": ann.name, "topic": "tea"}.items()
    assert run["kwargs"]["config"]["configurable"]["cron_id"] == cron
    assert ann.values()["user"] == ann.name


@pytest.mark.slow
def test_the_thread_that_a_firing_makes_belongs_to_the_creator(site, ann):
    cron = ann.crons.create("notes", schedule=YEARLY, input={"log": []}, on_run_completed="keep")

    fire(cron["cron_id"])

    eventually(lambda: len(ann.client.threads.search(values={"user": ann.name})), 1)
    assert Person(site).client.threads.search(values={"user": ann.name}) == []


def test_one_user_can_neither_see_nor_change_the_crons_of_another(site, ann):
    cron, bob = ann.schedule(), Person(site)

    assert (bob.crons.search(), bob.crons.count(), bob.get(cron).status_code) == ([], 0, 404)
    assert bob.crons.search(thread_id=ann.thread) == []
    for change in ({"enabled": False}, {"input": {"log": ["mine"]}}):
        with pytest.raises(NotFoundError):
            bob.crons.update(cron, **change)
    with pytest.raises(NotFoundError):
        bob.crons.delete(cron)
    assert (ann.crons.count(), ann.get(cron).json()["enabled"]) == (1, True)


def test_a_cron_cannot_name_the_thread_or_assistant_of_another(site, ann):
    bob, assistant = Person(site), ann.client.assistants.create("notes")["assistant_id"]

    with pytest.raises(NotFoundError):
        bob.crons.create_for_thread(ann.thread, "notes", schedule=YEARLY)
    with pytest.raises(NotFoundError):
        bob.crons.create(assistant, schedule=YEARLY)
    (site.folder / f"{bob.name}.refused").touch()
    with pytest.raises(PermissionDeniedError):
        bob.schedule()
    assert bob.crons.count() == 0


def test_staff_may_reschedule_a_cron_but_not_choose_what_runs_on_its_thread(site, ann):
    cron, staff = ann.schedule(), Person(site, "staff")

    with pytest.raises(NotFoundError):
        staff.crons.update(cron, input={"log": ["planted"]})
    staff.crons.update(cron, schedule=EVERY_SECOND)

    eventually(lambda: "success" in ann.statuses())
    assert (ann.values()["user"], set(ann.values()["log"])) == (ann.name, {"noted"})


@pytest.mark.parametrize(
    "settings",
    [
        {"context": {"api_key": KEY, "tone": "dry"}},
        {"config": {"configurable": {"api_key": KEY, "tone": "dry"}}},
        {"config": {"api_key": KEY, "tone": "dry"}},
    ],
)
@pytest.mark.slow
def test_credentials_reach_the_graph_and_no_response(site, ann, settings):
    cron = ann.schedule(**settings)
    updated = ann.crons.update(cron, input={"log": ["later"]})

    fire(cron)

    eventually(ann.statuses, ["success"])
    shown = str([updated, ann.get(cron).text, ann.crons.search(), ann.runs(), site.logs()])
    assert ann.values()["key_length"] == len(KEY)
    assert "dry" in str(updated)
    assert KEY not in shown
    assert "token-of" not in shown


def test_a_new_context_replaces_the_old_configurable_and_its_credentials(site, ann):
    cron = ann.schedule(config={"configurable": {"api_key": KEY}, "tags": ["kept"]})

    payload = ann.crons.update(cron, context={"tone": "warm"})["payload"]

    assert (payload["config"], payload["context"]) == ({"tags": ["kept"]}, {"tone": "warm"})
    assert KEY not in str(column(cron, "secrets"))


def test_an_end_time_stops_a_cron_and_null_removes_it(ann):
    cron = ann.schedule(end_time=datetime.now(UTC) + timedelta(minutes=1))

    assert ann.crons.update(cron, metadata={"a": 1})["next_run_date"] is None
    endless = ann.crons.update(cron, end_time=None)

    assert endless["end_time"] is None
    assert endless["next_run_date"].endswith("-02-29T09:00:00+00:00")


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_crons_without_a_next_run_sort_last(ann, order):
    paused, active = ann.schedule(enabled=False), ann.schedule()

    found = ann.crons.search(sort_by="next_run_date", sort_order=order, select=["cron_id", "now"])

    assert [cron["cron_id"] for cron in found] == [active, paused]


def test_bad_input_is_refused_with_its_cause_and_changes_nothing(ann):
    cron = ann.schedule()
    before = ann.get(cron).json()

    for fields, status, cause in [
        ({"schedule": "0 0 31 4 *"}, 422, "never comes"),
        ({"timezone": "Mars/Olympus"}, 422, "time zone"),
        ({"end_time": "9999-12-31T23:59:59-10:00"}, 422, "out of range"),
        ({"end_time": "2020-01-01T00:00:00Z"}, 422, "has passed"),
        ({"interrupt_before": ["nope"]}, 422, "no node 'nope'"),
        ({"webhook": "/hook"}, 422, "relative URL"),
        ({"metadata": {"a": "\0"}}, 422, "NUL"),
        ({"context": {"a": 1}, "config": {"configurable": {"b": 2}}}, 400, "not both"),
    ]:
        body = {"assistant_id": "notes", "schedule": YEARLY} | fields
        created = ann.http.post("/runs/crons", json=body)
        for answer in (created, ann.http.patch(f"/runs/crons/{cron}", json=fields)):
            assert (answer.status_code, cause in answer.text) == (status, True), answer.text

    assert ann.crons.search() == [before]


def test_a_cron_goes_with_its_thread_or_its_assistant(ann):
    assistant = ann.client.assistants.create("notes")["assistant_id"]
    ann.crons.create(assistant, schedule=YEARLY)
    ann.schedule()

    ann.client.assistants.delete(assistant)
    assert ann.crons.count() == 1
    ann.client.threads.delete(ann.thread)
    assert ann.crons.count() == 0


@pytest.mark.slow
def test_a_paused_cron_can_be_fired_once_and_resumed(site, ann):
    cron = ann.schedule(enabled=False)

    fire(cron)

    eventually(ann.statuses, ["success"])
    assert ann.get(cron).json()["next_run_date"] is None
    assert Cron.objects.filter(pk=cron).set_enabled(True) == 1
    assert ann.get(cron).json()["next_run_date"].endswith("-02-29T09:00:00+00:00")


@pytest.mark.slow
def test_years_of_missed_firings_are_made_up_once_unless_the_end_time_has_passed(site, ann):
    missed, ended = ann.schedule(), ann.schedule()
    Cron.objects.filter(pk=ended).update(end_time=now() - timedelta(1))

    long_ago = now() - timedelta(days=9000)
    Cron.objects.filter(pk__in=[missed, ended]).update(next_run_date=long_ago)

    eventually(lambda: Cron.objects.due().count(), 0)
    assert [run["kwargs"]["config"]["configurable"]["cron_id"] for run in ann.runs()] == [missed]
    assert "end time" in column(ended, "last_error")


@pytest.mark.slow
def test_many_crons_due_at_once_start_one_run_each(site, ann):
    crons = [ann.schedule() for _ in range(30)]

    fire(*crons)

    eventually(lambda: Cron.objects.due().count(), 0)
    eventually(lambda: set(ann.statuses()), {"success"}, patience=90)
    fired = [run["kwargs"]["config"]["configurable"]["cron_id"] for run in ann.runs()]
    assert sorted(fired) == sorted(crons)


async def race(copies):
    await asyncio.gather(*map(firing.fire, copies))


# With `rollback`, those who lose must not take the winner's run with them.
@pytest.mark.parametrize("strategy", ["enqueue", "rollback"])
def test_schedulers_that_read_the_same_firing_start_one_run_between_them(site, ann, strategy):
    cron = ann.schedule(enabled=False, multitask_strategy=strategy)
    # Not yet due for the deployment's own schedulers, so that only these six compete.
    Cron.objects.filter(pk=cron).update(next_run_date=now() + timedelta(days=1))

    site.call(race([Cron.objects.get(pk=cron) for _ in range(6)]))

    eventually(ann.statuses, ["success"])
    assert str(column(cron, "last_run_id")) == ann.runs()[0]["run_id"]


@pytest.mark.slow
def test_a_broken_cron_holds_up_no_other_and_says_what_is_wrong(site, ann):
    people = {fault: Person(site) for fault in ("refused", "broken", "slow", "unreadable")}
    crons = {fault: person.schedule() for fault, person in people.items()}
    for fault, person in people.items():
        (site.folder / f"{person.name}.{fault}").touch()
    Cron.objects.filter(pk=crons["unreadable"]).update(timezone="Gone")

    fire(*crons.values())
    ann.schedule(EVERY_SECOND)

    eventually(lambda: ann.statuses().count("success") >= 2)
    assert [person.runs() for person in people.values()] == [[]] * 4
    assert "may not" in column(crons["refused"], "last_error")
    assert "RuntimeError" in column(crons["broken"], "last_error")
    assert "ZoneInfoNotFoundError" in column(crons["unreadable"], "last_error")
    Cron.objects.filter(pk=crons["unreadable"]).delete()
    (site.folder / f"{people['slow'].name}.slow").unlink()
    eventually(people["slow"].statuses, ["success"])


def test_looking_for_due_crons_is_one_query(site):
    assert queries(firing.take_due, []) == 1
