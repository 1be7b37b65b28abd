"""A project whose threads are marked by organisation, and whose store handler is the manual's."""

import io
import json
import re
import sqlite3
import warnings
from contextlib import closing
from datetime import date
from uuid import uuid4

import pytest
from django.core.management import CommandError, call_command
from langgraph.graph import START, StateGraph
from langgraph_sdk import Auth, Priority
from typing_extensions import TypedDict

from agentseek import erase_user, set_limits
from agentseek.store.models import items
from runs.crons.models import Cron
from runs.limits.models import Tenant
from runs.tracing.models import DailyUsage
from tests.support.services import eventually
from threads.models import Thread

ORGS = {"ann": "acme", "al": "acme", "bob": "birch"}
YEARLY = "0 0 1 1 *"


class State(TypedDict, total=False):
    text: str


def remember(state, runtime):
    identity = runtime.server_info.user.identity
    runtime.store.put(("memories", identity), "said", {"text": state["text"]})
    runtime.store.put(("latest",), "caller", {"count": 1})
    return {}


auth = Auth()
with warnings.catch_warnings(action="ignore"):
    priority = Priority()


@auth.authenticate
async def authenticate(authorization):
    name, _, org = authorization.partition(" of ")
    return {"identity": name, "org": org or ORGS[name]}


@auth.on
async def by_organisation(ctx, value):
    if ctx.resource == "store":
        value["namespace"] = (ctx.user.identity, *(value["namespace"] or ()))
        return None
    value.setdefault("metadata", {})["org"] = ctx.user.org
    return {"org": ctx.user.org}


@priority.assign
async def assign(ctx):
    return {"fairness_group": ctx.user["org"]}


@pytest.fixture
def site(serve, database, services_for):
    graph = StateGraph(State).add_node(remember).add_edge(START, "remember").compile()
    config = {"priority": {"path": f"{__name__}:priority"}}
    site = serve(graphs={"remember": graph}, auth=auth, config=config, **services_for(database))
    site.threads, site.assistants = {}, {}
    for name in ORGS:
        client, said = site.client(authorization=name), {"text": f"words of {name}"}
        thread = site.threads[name] = client.threads.create()["thread_id"]
        client.runs.wait(thread, "remember", input=said, context={"api_key": "a credential"})
        client.threads.create(metadata=said)
        site.assistants[name] = client.assistants.create("remember", context=said)["assistant_id"]
        client.crons.create(
            "remember", schedule=YEARLY, input=said, context={"api_key": "a credential"}
        )
        client.store.put_item(["notes"], "first", said)
    return site


def command(*arguments):
    printed = io.StringIO()
    call_command(*arguments, stdout=printed)
    return printed.getvalue()


def exported(tmp_path, *whose):
    command("export", *whose, "--output", tmp_path / "out.json")
    return json.loads((tmp_path / "out.json").read_text())


def authors(found):
    return {name for name in ORGS if f"words of {name}" in json.dumps(found)}


def test_a_user_is_erased_whole_and_their_colleague_not_at_all(site, tmp_path):
    others = [exported(tmp_path, "--user", name) for name in ("al", "bob")]

    counts = erase_user("ann")

    assert counts == {"threads": 2, "assistants": 1, "crons": 1, "store_items": 2}
    assert not any(exported(tmp_path, "--user", "ann").values())
    assert [exported(tmp_path, "--user", name) for name in ("al", "bob")] == others


def test_an_export_has_all_of_a_user_and_no_credential(site, tmp_path):
    printed = command("export", "--user", "ann", "--output", tmp_path / "ann.json")
    found = json.loads(text := (tmp_path / "ann.json").read_text())

    assert printed == "Exported 2 threads, 1 assistant, 1 cron and 2 store items.\n"
    assert (tmp_path / "ann.json").stat().st_mode & 0o077 == 0
    [talked] = [thread for thread in found["threads"] if thread["runs"]]
    parts = [*(talked[x] for x in ("values", "runs", "checkpoints")), found["crons"]]
    parts += [*found["store_items"], found["assistants"][0]["versions"]]
    assert [authors(part) for part in parts] == [{"ann"}] * 7
    assert (authors(found), "a credential" in text) == ({"ann"}, False)


def test_a_tenant_is_erased_with_its_members_own_things(site, tmp_path):
    said = "2 assistants, 2 crons and 4 store items.\n"
    assert authors(exported(tmp_path, "--tenant", "acme")) == {"ann", "al"}
    assert command("erase", "--tenant", "acme", "--dry-run") == f"Would erase 4 threads, {said}"
    assert Thread.objects.count() == 6

    assert command("erase", "--tenant", "acme") == f"Erased 4 threads, {said}"

    assert [authors(exported(tmp_path, "--user", x)) for x in ORGS] == [set(), set(), {"bob"}]
    if site.environment.get("DATABASE_URL") is None:
        with closing(sqlite3.connect(site.folder / ".agentseek/db.sqlite3")) as connection:
            dump = "".join(connection.iterdump())
        assert [name for name in ("'ann'", "acme", "birch") if name in dump] == ["birch"]


def test_a_user_of_two_tenants_keeps_what_is_not_the_erased_ones(site, tmp_path):
    elsewhere = site.client(authorization="ann of birch")
    kept = elsewhere.threads.create()["thread_id"]
    elsewhere.runs.wait(kept, "remember", input={"text": "for birch"})

    command("erase", "--tenant", "acme")

    left = exported(tmp_path, "--user", "ann")
    assert [x["thread_id"] for x in left["threads"] if x["runs"]] == [kept]
    assert {x["key"] for x in left["store_items"]} == {"said", "first"}


def test_a_run_with_no_thread_shows_that_a_user_is_in_another_tenant_too(site, tmp_path):
    elsewhere = site.client(authorization="ann of birch")
    elsewhere.runs.wait(None, "remember", input={"text": "for birch"})
    Thread.objects.filter(made_by="ann", tenant="birch").delete()

    assert "for birch" not in json.dumps(exported(tmp_path, "--tenant", "acme"))
    command("erase", "--tenant", "acme")

    left = exported(tmp_path, "--user", "ann")
    assert ("for birch" in json.dumps(left), len(left["assistants"])) == (True, 1)


def test_a_user_and_a_tenant_of_one_name_are_erased_apart(site, tmp_path):
    namesake = site.client(authorization="birch of acme")
    namesake.runs.wait(namesake.threads.create()["thread_id"], "remember", input={"text": "x"})
    namesake.threads.create()
    namesake.assistants.create("remember")
    spent = {"day": date.today(), "assistant_id": uuid4(), "calls": 1}
    DailyUsage.objects.create(id=uuid4(), tenant="birch", user="bob", **spent)
    set_limits("birch", concurrent_runs=3)
    his, theirs = (exported(tmp_path, kind, "birch") for kind in ("--user", "--tenant"))
    assert (len(his["threads"]), his["usage"], len(theirs["usage"])) == (2, [], 1)

    assert erase_user("birch") == {"threads": 2, "assistants": 1, "crons": 0, "store_items": 1}

    assert exported(tmp_path, "--tenant", "birch") == theirs
    assert Tenant.objects.filter(pk="birch").exists()


def test_an_earlier_item_that_only_names_the_user_is_reported(site):
    items().filter(namespace="memories.ann").update(made_by=None, tenant=None)

    assert re.search("Left out: 1 store item .* 'memories.ann'", command("erase", "--user", "ann"))
    assert items().get(namespace="memories.ann").made_by is None


def test_a_colleagues_cron_and_run_outlive_the_thread_and_the_assistant_that_they_used(site):
    al, hers = site.client(authorization="al"), site.assistants["ann"]
    said = {"input": {"text": "his"}}
    crons = [
        al.crons.create(hers, schedule=YEARLY, **said),
        al.crons.create_for_thread(site.threads["ann"], "remember", schedule=YEARLY, **said),
    ]
    run = al.runs.create(site.threads["al"], hers, after_seconds=1, **said)

    erase_user("ann")

    left = [Cron.objects.get(pk=cron["cron_id"]) for cron in crons]
    assert [(x.enabled, x.last_error, x.payload["input"]) for x in left] == [
        (False, "Its assistant was erased.", {"text": "his"}),
        (False, "Its thread was erased.", {"text": "his"}),
    ]
    eventually(lambda: al.runs.get(run["thread_id"], run["run_id"])["status"], "success")


def test_what_lies_under_a_shared_namespace_stays_and_is_reported(site):
    assert re.search("Left out: 1 store item .* 'latest'", command("erase", "--user", "bob"))
    assert items().get(namespace="latest").made_by == ""


@pytest.mark.parametrize("whose", [["--user", ""], ["--tenant", ""], []])
def test_no_name_erases_nothing(site, whose):
    with pytest.raises(CommandError, match=r"name is empty|required"):
        command("erase", *whose)
    assert Thread.objects.count() == 6


def test_an_export_on_standard_output_is_json_alone(serve):
    site = serve("auth")
    site.client(authorization="Bearer ann").threads.create(metadata={"note": "é\n"})

    printed, counts = io.StringIO(), io.StringIO()
    call_command("export", "--user", "ann", stdout=printed, stderr=counts)

    assert json.loads(printed.getvalue())["threads"][0]["metadata"]["note"] == "é\n"
    assert counts.getvalue().startswith("Exported 1 thread, 0 assistants")
