"""Which version of an assistant a run gets."""

from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph_sdk import Auth

from assistants.rollouts import Rollout
from tests.support.api import finish, refused

THREADS = [str(UUID(int=n)) for n in range(1, 13)]


class Versions:
    """An assistant whose first version is live, and whose second is only saved."""

    def __init__(self, client, key=None):
        self.client = client
        self.key = (
            key or client.assistants.create("probe", context={"tone": "kind"})["assistant_id"]
        )
        self.saved = self.save(context={"tone": "curt"}, config={"tags": ["new"]})

    def save(self, **fields):
        return self.client.http.patch(
            f"/assistants/{self.key}", json=fields | {"set_latest": False}
        )

    def roll_out(self, version, percent):
        body = {"version": version, "percent": percent}
        return self.client.http.post(f"/assistants/{self.key}/rollout", json=body)

    def run(self, thread, **fields):
        """The version that the run's JSON names, and the tone that its graph saw."""
        body = {"assistant_id": self.key, "input": {}, "if_not_exists": "create"} | fields
        run = self.client.http.post(f"/threads/{thread}/runs", json=body)
        seen = self.client.runs.join(thread, run["run_id"])["seen"]
        return run["assistant_version"], (seen["context"] or {}).get("tone")


@pytest.fixture
def versions(client):
    return Versions(client)


def test_an_update_can_be_saved_without_going_live(client, versions, thread):
    assert (versions.saved["version"], versions.saved["context"]) == (2, {"tone": "curt"})
    live = client.assistants.get(versions.key)
    assert (live["version"], live["context"], live["rollout"]) == (1, {"tone": "kind"}, None)
    assert versions.run(thread) == (1, "kind")

    assert client.assistants.update(versions.key, name="Renamed")["version"] == 3
    assert versions.run(thread) == (3, "kind")
    client.assistants.set_latest(versions.key, 2)
    assert versions.run(thread) == (2, "curt")
    with refused(422, "update it by itself"):
        versions.save(metadata={"team": "a"})


def test_a_run_or_a_cron_may_name_a_version(client, versions, thread):
    versions.roll_out(2, 100)
    assert versions.run(thread, assistant_version=1) == (1, "kind")
    assert versions.run(thread) == (2, "curt")
    assert client.threads.get_state(thread)["values"]["seen"]["tags"] == ["new"]
    assert [run["assistant_version"] for run in client.runs.list(thread)] == [2, 1]

    with refused(404, "has no version 7"):
        versions.run(thread, assistant_version=7)
    cron = {"assistant_id": versions.key, "schedule": "0 0 1 1 *"}
    with refused(404, "has no version 7"):
        client.http.post("/runs/crons", json=cron | {"assistant_version": 7})
    made = client.http.post("/runs/crons", json=cron | {"assistant_version": 1})
    assert made["payload"]["assistant_version"] == 1


def test_a_thread_keeps_its_version_at_each_turn_and_as_the_share_grows(client):
    key = client.assistants.create("probe", context={"tone": "kind"}, assistant_id=THREADS[0])
    versions = Versions(client, key["assistant_id"])
    rolling = versions.roll_out(2, 30)
    assert (rolling["version"], rolling["rollout"]) == (1, {"version": 2, "percent": 30})

    first = [versions.run(thread) for thread in THREADS]
    assert set(first) == {(1, "kind"), (2, "curt")}
    assert [versions.run(thread) for thread in THREADS] == first

    versions.roll_out(2, 80)
    later = [versions.run(thread) for thread in THREADS]
    assert later != first
    assert all(now >= before for now, before in zip(later, first, strict=True))


@pytest.mark.parametrize("way", ["same latest", "new latest", "update", "no share"])
def test_a_rollout_ends(client, versions, thread, way):
    versions.roll_out(2, 100)
    ended = {
        "same latest": lambda: client.assistants.set_latest(versions.key, 1),
        "new latest": lambda: client.assistants.set_latest(versions.key, 2),
        "update": lambda: client.assistants.update(versions.key, name="Renamed"),
        "no share": lambda: versions.roll_out(2, 0),
    }[way]()

    assert ended["rollout"] is None
    assert versions.run(thread)[0] == ended["version"]


def test_saving_another_version_leaves_a_rollout_alone(client, versions, thread):
    versions.roll_out(2, 100)
    assert versions.save(name="Third")["rollout"] == {"version": 2, "percent": 100}
    with refused(409, "Version 2 is being rolled out"):
        versions.roll_out(3, 0)
    assert versions.run(thread) == (2, "curt")


def test_a_rollout_that_cannot_be_obeyed_is_refused(client, versions):
    with refused(404, "has no version 9"):
        versions.roll_out(9, 50)
    with refused(422, "is the latest"):
        versions.roll_out(1, 50)
    for percent in (-1, 100.5, "half", None, True):
        with refused(422, "percent"):
            versions.roll_out(2, percent)
    assert client.assistants.get(versions.key)["rollout"] is None


def test_a_version_with_another_graph_is_rolled_out_with_it(client, versions, thread):
    versions.roll_out(versions.save(graph_id="steps")["version"], 100)
    finish(client, thread, versions.key)
    assert client.threads.get_state(thread)["values"]["log"] == ["one", "two", "three"]


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.uuids(), st.integers(2, 99), st.floats(1, 99))
def test_a_share_is_that_of_the_threads_and_differs_between_versions(assistant, version, percent):
    def reached(version):
        return {n for n in range(4000) if Rollout(version, percent).reaches(assistant, UUID(int=n))}

    assert len(reached(version)) / 40 == pytest.approx(percent, abs=3)
    assert reached(version) != reached(version + 1)


def test_a_user_names_only_the_versions_that_they_may_read(serve):
    auth = Auth()

    @auth.authenticate
    async def by_name(authorization):
        return {"identity": authorization}

    @auth.on.assistants
    async def only_staff(ctx, value):
        return True if ctx.user.identity == "staff" else {"owner": ctx.user.identity}

    @auth.on.threads.create_run
    async def testers_get_the_new_one(ctx, value):
        value["kwargs"] |= {"assistant_version": 2} if ctx.user.identity == "tester" else {}

    server = serve("main", auth=auth)
    staff = server.client(authorization="staff")
    versions = Versions(staff, staff.assistants.search(graph_id="probe")[0]["assistant_id"])
    assert versions.run(THREADS[0], assistant_version=2) == (2, "curt")

    versions.client = server.client(authorization="ada")
    assert versions.run(THREADS[1], assistant_version=1) == (1, None)
    with refused(403, "@auth.on.assistants.read"):
        versions.run(THREADS[1], assistant_version=2)
    with refused(404):
        versions.roll_out(2, 50)

    versions.client = server.client(authorization="tester")
    assert versions.run(THREADS[2]) == (2, "curt")
