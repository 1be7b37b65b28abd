"""Sending events, over HTTP and from Python."""

import pytest
from django.db import transaction
from langgraph_sdk import Auth

import agentseek
from runs.waits.events import MOST_KEPT
from tests.runs.waits.graphs import GRAPHS
from tests.runs.waits.support import Waiting
from tests.support.api import race, unique


def test_a_repeated_event_is_one_event(start):
    thread, key = start("loops"), {"Idempotency-Key": unique()}

    replies = race(4, lambda _: thread.post("tick", 1, **key).json()["event_id"])
    thread.send("tick", 2).send("tick", 3).comes_to([1, 2, 3])

    assert set(replies) == {thread.post("tick", 1, **key).json()["event_id"]}
    assert thread.kept == []
    assert thread.post("tick", "other", **key).status_code == 422


def test_an_event_joins_the_callers_transaction(start):
    thread = start("paid")

    with pytest.raises(KeyError), transaction.atomic():
        agentseek.send_event(thread.pk, "paid", "rolled back")
        raise KeyError
    with transaction.atomic():
        ids = {agentseek.send_event(thread.pk, "paid", 40, idempotency_key=thread.id) for _ in "12"}

    assert (thread.comes_to([40]).kept, len(ids)) == ([], 1)


def test_a_full_thread_takes_only_the_event_that_it_waits_for(start):
    thread = start("paid")
    with transaction.atomic():
        for number in range(MOST_KEPT):
            agentseek.send_event(thread.pk, "junk", number)

    assert thread.post("junk").status_code == 409
    assert thread.send("paid", 40).log == [40]


@pytest.mark.parametrize("body", [{}, {"name": ""}, {"name": 5}, {"name": "x" * 201}, []])
def test_a_bad_event_is_refused(http, thread, body):
    assert http.post(f"/threads/{thread}/events", json=body).status_code == 422


def test_an_event_needs_its_thread(http):
    assert http.post(f"/threads/{unique()}/events", json={"name": "paid"}).status_code == 404
    with pytest.raises(agentseek.NotFound):
        agentseek.send_event(unique(), "paid")


def test_the_handler_says_who_may_send_which_event(serve):
    auth = Auth()

    @auth.authenticate
    async def authenticate(authorization):
        return {"identity": authorization}

    @auth.on.threads.create_run
    async def only_the_bank_says_paid(ctx, value):
        if value.get("event") == "paid":
            return ctx.user.identity == "bank"
        return {"owner": ctx.user.identity}

    server = serve(graphs={"paid": GRAPHS["paid"]}, auth=auth)
    ann = server.client(authorization="ann")
    thread_id = ann.threads.create(metadata={"owner": "ann"})["thread_id"]
    to = {
        x: Waiting(ann, server.http(authorization=x), "paid", thread_id)
        for x in ("ann", "bob", "bank")
    }
    to["ann"].run(input={"log": []})

    assert to["ann"].post("paid", "forged").status_code == 403
    assert to["bob"].post("other").status_code == 404
    assert to["bank"].send("paid", 40).log == [40]
