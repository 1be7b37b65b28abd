"""People who share a thread or a cron, and then no longer do."""

import pytest
from django.utils import timezone
from langgraph.graph import START, StateGraph
from langgraph_sdk import Auth
from typing_extensions import TypedDict

from agentseek import erase_user
from runs.crons.models import Cron
from runs.webhooks.models import Delivery
from tests.support.api import events
from tests.support.services import eventually, free_port


class State(TypedDict, total=False):
    text: str
    token: str


def tell(state, config):
    return {"token": config["configurable"]["langgraph_auth_user"]["token"]}


@pytest.fixture
def site(serve):
    auth, revoked = Auth(), set()

    @auth.authenticate
    async def authenticate(authorization):
        if authorization in revoked:
            raise Auth.exceptions.HTTPException(401, "Signed out.")
        return {"identity": authorization, "token": f"token of {authorization}"}

    @auth.on.threads
    async def members_only(ctx, value):
        return {"members": {"$contains": ctx.user.identity}}

    @auth.on.crons
    async def anyone(ctx, value):
        return True

    graph = StateGraph(State).add_node(tell).add_edge(START, "tell").compile()
    allowed = dict.fromkeys(["disable_loopback", "require_https"], False)
    hooks = {"webhooks": {"url": allowed}}
    site = serve(graphs={"tell": graph}, auth=auth, config=hooks)
    site.revoked, site.alice = revoked, site.client(authorization="alice")
    site.thread = site.alice.threads.create(metadata={"members": ["alice", "bob"]})["thread_id"]
    return site


@pytest.mark.parametrize("how", ["removed", "signed out"])
@pytest.mark.parametrize("protocol", ["classic", "thread protocol"])
def test_an_open_stream_carries_no_run_after_its_reader_lost_access(site, how, protocol):
    path, channels = f"/threads/{site.thread}/stream", {"channels": ["values", "lifecycle"]}
    request = ("GET", path) if protocol == "classic" else ("POST", f"{path}/events")
    body = None if protocol == "classic" else channels

    def say(text):
        if protocol == "classic":
            site.alice.runs.wait(site.thread, "tell", input={"text": text})
            return
        params = {"assistant_id": "tell", "input": {"text": text}}
        command = {"id": 1, "method": "run.start", "params": params}
        started = site.alice.http.post(f"/threads/{site.thread}/commands", json=command)
        site.alice.runs.join(site.thread, started["result"]["run_id"])

    with site.http(authorization="bob").stream(*request, json=body) as response:
        parts = events(response)
        say("for both")
        assert any("for both" in str(part.data) for part in parts)
        if how == "removed":
            site.alice.threads.update(site.thread, metadata={"members": ["alice"]})
        else:
            site.revoked.add("bob")
        say("for Alice alone")

        assert "for Alice alone" not in str(list(parts))


@pytest.mark.slow
def test_whoever_changes_what_a_cron_runs_becomes_its_user(site):
    fields = {"schedule": "0 9 29 2 *", "input": {"text": "hers"}}
    cron = site.alice.crons.create_for_thread(site.thread, "tell", **fields)["cron_id"]
    bob = site.http(authorization="bob")

    def token_of_a_run():
        before = len(site.alice.runs.list(site.thread))
        Cron.objects.update(next_run_date=timezone.now())
        eventually(lambda: len(site.alice.runs.list(site.thread, status="success")), before + 1)
        return site.alice.threads.get(site.thread)["values"]["token"]

    bob.patch(f"/runs/crons/{cron}", json={"schedule": "0 8 29 2 *"}).raise_for_status()
    assert token_of_a_run() == "token of alice"
    bob.patch(f"/runs/crons/{cron}", json={"input": {"text": "his"}}).raise_for_status()
    assert token_of_a_run() == "token of bob"


def test_erasing_a_user_erases_the_webhook_payloads_of_their_runs(site):
    nobody_there = f"http://127.0.0.1:{free_port()}/hook"
    site.client(authorization="bob").runs.wait(site.thread, "tell", input={}, webhook=nobody_there)
    site.alice.runs.wait(site.thread, "tell", input={}, webhook=nobody_there)
    eventually(Delivery.objects.count, 2)

    erase_user("bob")

    assert list(Delivery.objects.values_list("user_id", flat=True)) == ["alice"]
