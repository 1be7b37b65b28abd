"""What users reach when no handler covers their action, and the graphs' default assistants."""

import json

import pytest
from langgraph.graph import START, StateGraph
from langgraph_sdk import Auth
from typing_extensions import TypedDict

from agentseek import start_run
from agentseek.core.auth.access import SERVER
from agentseek.core.labels import UNKNOWN_MAKER
from assistants.models import default_assistant_id
from threads import service as threads
from threads.models import Thread

DEFAULT = str(default_assistant_id("echo"))
SETTINGS = {"echo": {"configurable": {"prompt": "house secret"}, "tags": ["house secret"]}}
YEARLY = "0 0 1 1 *"


class State(TypedDict, total=False):
    text: str


def signs_in():
    auth = Auth()

    @auth.authenticate
    async def authenticate(authorization):
        return {"identity": authorization, "org": "acme"}

    return auth


@pytest.fixture
def served(serve):
    def start(auth, **variables):
        graph = StateGraph(State).add_node("echo", lambda state: state).add_edge(START, "echo")
        variables["LANGGRAPH_CONFIG"] = json.dumps(SETTINGS)
        site = serve(graphs={"echo": graph.compile()}, auth=auth, **variables)
        site.ann, site.bob = (site.client(authorization=name) for name in ("ann", "bob"))
        return site

    return start


def thread_ids(client):
    return {thread["thread_id"] for thread in client.threads.search()}


def test_a_thread_is_its_makers_however_it_was_made(served, database, services_for):
    site = served(signs_in(), **services_for(database))
    ann, named = site.ann, "00000000-0000-0000-0000-000000000001"
    created = ann.threads.create()["thread_id"]
    ann.runs.wait(named, "echo", input={"text": "a"}, if_not_exists="create")
    kept = ann.runs.create(None, "echo", input={"text": "a"}, on_completion="keep")["thread_id"]
    copied = ann.http.post(f"/threads/{named}/copy", json=None)["thread_id"]
    by_an_operator = site.call(threads.copy(SERVER, named))

    assert thread_ids(ann) == {created, named, kept, copied, str(by_an_operator.pk)}
    assert thread_ids(site.bob) == set()


def test_a_thread_that_no_user_made_is_no_users(served):
    site = served(signs_in())
    run = start_run("echo", {"text": "the server's own"})

    assert thread_ids(site.ann) == set()
    assert site.http(authorization="ann").get(f"/runs/{run.pk}").status_code == 404


def test_a_user_cannot_pass_for_the_maker_of_shared_rows(served):
    site = served(signs_in())
    odd = site.client(authorization=UNKNOWN_MAKER)
    made = odd.threads.create()["thread_id"]

    assert (thread_ids(odd), thread_ids(site.bob)) == ({made}, set())


def test_a_handler_that_shares_decides_for_its_action_alone(served):
    auth = signs_in()

    @auth.on.threads.read
    async def anyone_reads(ctx, value):
        return True

    site = served(auth)
    thread = site.ann.threads.create()["thread_id"]
    site.ann.runs.wait(thread, "echo", input={"text": "hers"})
    bob = site.http(authorization="bob")

    assert site.bob.threads.get(thread)["values"] == {"text": "hers"}
    assert site.bob.threads.create(thread_id=thread, if_exists="do_nothing")["values"]
    assert len(site.bob.runs.list(thread)) == 1
    assert bob.post(f"/threads/{thread}/runs", json={"assistant_id": "echo"}).status_code == 404
    assert bob.delete(f"/threads/{thread}").status_code == 404
    assert Thread.objects.filter(pk=thread).exists()


def test_changing_a_default_assistant_needs_a_handler(served):
    site = served(signs_in())
    http, path = site.http(authorization="ann"), f"/assistants/{DEFAULT}"
    refusals = [
        http.patch(path, json={"name": "mine"}),
        http.post(f"{path}/latest", json={"version": 1}),
        http.delete(path),
    ]

    assert [x.status_code for x in refusals] == [403] * 3
    assert "@auth.on.assistants.update" in refusals[0].text
    assert "@auth.on.assistants.delete" in refusals[2].text
    assert site.ann.assistants.get(DEFAULT)["name"] == "echo"
    assert site.ann.runs.wait(None, "echo", input={"text": "a"}) == {"text": "a"}


def owners_only():
    """The manual's example, which also stamps the metadata of a search."""
    auth = signs_in()

    @auth.on
    async def handler(ctx, value):
        if ctx.user.identity in ("auditor", "banned"):
            return ctx.user.identity == "auditor"
        value.setdefault("metadata", {})["owner"] = ctx.user.identity
        return {"owner": ctx.user.identity}

    return auth


@pytest.mark.parametrize("auth", [owners_only, signs_in])
def test_a_filter_hides_a_default_assistants_settings_and_not_the_assistant(
    served, auth, database, services_for
):
    site = served(auth(), **services_for(database))
    own = site.ann.assistants.create("echo", context={"prompt": "hers"}, metadata={"kind": "x"})
    site.bob.assistants.create("echo")
    ann = site.ann.assistants
    shown = [
        ann.get(DEFAULT),
        *ann.get_versions(DEFAULT),
        *ann.search(metadata={"created_by": "system"}),
        *ann.search(graph_id="echo", name="echo", select=["assistant_id", "config", "context"]),
        ann.create("echo", assistant_id=DEFAULT, if_exists="do_nothing"),
    ]

    assert [(x["assistant_id"], x["config"], x["context"]) for x in shown] == [
        (DEFAULT, {}, {})
    ] * 5
    assert ann.get_schemas("echo")["input_schema"]["properties"].keys() == {"text"}
    assert [x["context"] for x in ann.search()] == [{"prompt": "hers"}, {}]
    assert ann.count() == 2
    assert [x["assistant_id"] for x in ann.search(metadata={"kind": "x"})] == [own["assistant_id"]]


def test_a_handlers_plain_yes_or_no_holds_for_a_default_assistant(served):
    site = served(owners_only())
    auditor, banned = site.client(authorization="auditor"), site.http(authorization="banned")

    assert auditor.assistants.get(DEFAULT)["context"] == {"prompt": "house secret"}
    assert banned.get(f"/assistants/{DEFAULT}").status_code == 403
    assert banned.post("/assistants/search", json={}).status_code == 403
    assert site.http(authorization="ann").delete(f"/assistants/{DEFAULT}").status_code == 404


@pytest.mark.parametrize(("answer", "status"), [(None, 404), (True, 200)])
def test_a_silent_handler_of_runs_does_not_lift_the_filter_of_reading(served, answer, status):
    auth = signs_in()

    @auth.on.threads.create
    @auth.on.threads.create_run
    async def stamp(ctx, value):
        value.setdefault("metadata", {})["owner"] = ctx.user.identity
        return answer

    @auth.on.threads.read
    async def own(ctx, value):
        return {"owner": ctx.user.identity}

    site = served(auth)
    hers, bob = site.ann.threads.create()["thread_id"], site.http(authorization="bob")
    run = {"assistant_id": "echo", "input": {"text": "a"}}

    assert site.ann.runs.wait(hers, "echo", input={"text": "a"}) == {"text": "a"}
    assert bob.post("/runs/wait", json=run).json() == {"text": "a"}
    assert bob.post(f"/threads/{hers}/runs/wait", json=run).status_code == status
    cron = run | {"schedule": YEARLY}
    assert bob.post(f"/threads/{hers}/runs/crons", json=cron).status_code == status
