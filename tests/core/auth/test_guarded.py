"""Ways around the auth handlers, and a factory that needs its assistant's credential."""

import json
from uuid import UUID, uuid5

import pytest

from assistants.models import Assistant
from tests.support.api import EMPTY, finish, log_of, refused, status_of, unique
from tests.support.in_process import InProcess

DECLARED = {"asks": {"tags": ["declared"], "configurable": {}}}
DEFAULT = str(uuid5(UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8"), "asks"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    deployment = InProcess(folder, "guarded", LANGGRAPH_CONFIG=json.dumps(DECLARED))
    with deployment:
        yield deployment.start()


@pytest.fixture
def refusing(site):
    """Makes a client of the test's user, whose handler refuses these."""
    name = unique()
    return lambda *words: site.client(authorization=name, **{"x-refuse": " ".join(words)})


@pytest.fixture
def client(refusing):
    return refusing()


@pytest.fixture
def staff(site):
    return site.client(authorization="staff")


@pytest.fixture
def keyed(client):
    return client.assistants.create("keyed", context={"api_key": "sk-1"})["assistant_id"]


def test_a_factory_gets_its_assistants_credential_outside_a_run(client, thread, keyed):
    finish(client, thread, keyed)

    client.threads.update_state(thread, {"log": ["edited"]}, as_node="ask")

    assert log_of(client, thread) == ["edited"]
    assert "sk-1" not in str([client.threads.get_history(thread), client.threads.get(thread)])


def test_naming_anothers_assistant_does_not_lend_its_credential(site, keyed):
    other = site.client(authorization=unique())
    made = other.threads.create(metadata={"graph_id": "keyed", "assistant_id": keyed})

    with refused(400, "There is no key"):
        other.threads.get_state(made["thread_id"])


def test_a_summary_is_right_although_the_factory_fails(site, client, thread, keyed):
    finish(client, thread, keyed, input={"log": ["kept"]})
    asking = client.threads.get(thread)
    answer = finish(client, thread, keyed, command={"resume": "deleted"})
    (site.folder / "outage").touch()

    client.runs.delete(thread, answer)

    (site.folder / "outage").unlink()
    shown = client.threads.get(thread)
    assert (shown["status"], shown["values"]) == ("interrupted", {"log": ["kept"]})
    assert shown["interrupts"] == asking["interrupts"]


def test_supersteps_need_the_right_to_update(client, refusing):
    steps = [{"updates": [{"as_node": "ask", "values": {"log": ["approved"]}}]}]

    with refused(403):
        refusing("update").threads.create(graph_id="asks", supersteps=steps)

    assert client.threads.search() == []
    assert client.threads.create(graph_id="asks", supersteps=steps)["values"]["log"] == ["approved"]


@pytest.mark.parametrize("word", ["ttl", "delete"])
def test_a_time_to_live_is_shown_to_the_handler_and_needs_the_right_to_delete(
    client, refusing, thread, word
):
    with refused(403):
        refusing(word).threads.update(thread, metadata={}, ttl=0)

    refusing(word).threads.update(thread, metadata={"a": 1})
    assert client.threads.get(thread, include=["ttl"])["ttl"] is None


def test_what_touches_many_threads_asks_about_each(client, staff, refusing, thread):
    assistant = client.assistants.create("asks")["assistant_id"]
    run = client.runs.create(thread, assistant, input=EMPTY, after_seconds=3600)["run_id"]
    foreign = staff.threads.create(metadata={"assistant_id": assistant})["thread_id"]

    with refused(403):
        refusing(thread).assistants.delete(assistant, delete_threads=True)
    with refused(403):
        refusing(thread).runs.cancel_many(status="pending")
    assert status_of(client, thread, run) == "pending"

    client.runs.cancel_many(status="pending")
    assert status_of(client, thread, run) == "interrupted"
    client.assistants.delete(assistant, delete_threads=True)
    assert [x["thread_id"] for x in staff.threads.search(ids=[thread, foreign])] == [foreign]


def test_an_older_version_does_not_bring_back_its_owner(site, client, staff):
    assistant = client.assistants.create("asks")["assistant_id"]
    staff.assistants.update(assistant, metadata={"owner": "heir"})

    back = site.client(authorization="heir").assistants.set_latest(assistant, 1)

    assert back["metadata"] == {"owner": "heir", "rolled_back_by": "heir"}
    with refused(404):
        client.assistants.get(assistant)


def test_a_default_assistant_cannot_be_taken_or_given_another_graph(client, staff):
    with refused(409, "keeps its graph"):
        staff.assistants.update(DEFAULT, graph_id="keyed")
    staff.assistants.delete(DEFAULT)

    with refused(409):
        client.assistants.create("asks", assistant_id=DEFAULT)

    assert staff.assistants.get(DEFAULT)["metadata"] == {"created_by": "system"}


def test_a_start_adds_no_version_unless_the_default_id_was_taken_before(site, staff):
    before = staff.assistants.get(DEFAULT)
    Assistant.objects.add_default("asks")
    assert staff.assistants.get(DEFAULT) == before

    taken = {"graph_id": "keyed", "metadata": {"owner": "early"}, "context": {"a": 1}}
    Assistant.objects.filter(pk=DEFAULT).update(**taken)
    Assistant.objects.add_default("asks")

    after = staff.assistants.get(DEFAULT)
    assert [after[name] for name in taken] == [before[name] for name in taken]
