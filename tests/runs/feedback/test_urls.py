"""The URLs that `feedback_keys` gives without LangSmith."""

import logging
from urllib.parse import urlsplit
from uuid import uuid4

import langsmith
import pytest
from django.test import override_settings
from langgraph.graph import START, MessagesState, StateGraph
from langgraph_sdk import get_client

import agentseek
from agentseek.core import clock
from agentseek.core.db.bridge import atomic
from runs.comparison.groups import Group
from runs.feedback import discarded, tokens
from runs.feedback.models import DiscardedRun, FeedbackToken
from runs.models import Run
from tests.runs.feedback.support import GRAPHS, HELLO, Person, discard
from tests.support.tables import tables_naming


@pytest.fixture
def browser(server):
    """It has no credentials."""
    with server.http() as http:
        yield http


def test_langsmiths_client_and_a_link_rate_as_the_runs_user(server, ann, browser):
    run_id, url = ann.url(thread := ann.thread())
    run = {"thread_id": thread, "run_id": run_id}
    assert url.startswith(f"{server.url}/feedback/tokens/")

    client = langsmith.Client(server.url, api_key="unused", auto_batch_tracing=False, info={})
    more = {"value": "fine", "correction": {"a": 1}, "comment": "Nice", "metadata": {"b": 2}}
    client.create_feedback_from_token(url, 4, **more)
    [given] = ann.given(run)
    assert given.items() >= {"key": "stars", "score": 4, **more}.items()

    for text, score in (("0.5", 0.5), ("true", 1)):
        answer = browser.get(url, params={"score": text, "comment": "Hm", "key": "another"})
        assert (ann.given(run), answer.json()["score"]) == ([answer.json()], score)
    assert ann.name not in answer.text
    for query in ({}, {"score": "nan"}, {"score": "many"}):
        assert browser.get(url, params=query).status_code == 422
    assert browser.head(url, params={"score": 1}).status_code == 405
    assert tables_naming(url.rpartition("/")[2]) == set()


def test_a_url_outlasts_a_new_secret_key_but_not_its_time(ann, browser):
    run_id, url = ann.url(ann.thread())
    with override_settings(SECRET_KEY="a new one"):
        assert browser.post(url, json={"score": 1}).status_code == 200
    assert browser.post(f"/feedback/tokens/{uuid4()}", json={"score": 1}).status_code == 404

    FeedbackToken.objects.filter(run=run_id).update(expires_at=clock.now())
    assert "expired" in browser.post(url, json={"score": 0}).json()["detail"]
    tokens.purge(100)
    assert not FeedbackToken.objects.filter(run=run_id).exists()
    assert [x["score"] for x in agentseek.list_feedback(run_id)] == [1]


def test_a_stateless_runs_url_works_after_the_run_is_discarded(ann, browser, counted):
    run_id, url = ann.url(None)
    browser.post(url, json={"score": 1}).raise_for_status()
    group = Group.of(Run.objects.get(pk=run_id))
    discard(run_id)

    assert browser.post(url, json={"score": 0, "comment": "Late"}).json()["run_id"] == run_id
    assert group.graph_version
    assert counted[1:] == [(group, "stars", 1, 0)]
    assert [x["user"] for x in agentseek.list_feedback(run_id)] == [ann.name]

    with atomic():
        DiscardedRun.objects.filter(pk=run_id).update(
            discarded_at=clock.now() - discarded.KEPT_FOR * 2
        )
        discarded.purge(100)
    assert not {"feedback", "feedbacktoken", "discardedrun"} & tables_naming(run_id)


def test_a_url_ends_with_what_is_deleted_on_purpose(ann, bob, browser):
    _, of_a_thread = ann.url(thread := ann.thread())
    ann.client.threads.delete(thread)
    run_id, of_a_stateless_run = ann.url(None)
    agentseek.delete_thread(Run.objects.get(pk=run_id).thread_id)
    run_id, of_an_erased_user = bob.url(None)
    discard(run_id)
    browser.post(of_an_erased_user, json={"comment": "Mine"}).raise_for_status()
    agentseek.erase_user(bob.name)

    for url in (of_a_thread, of_a_stateless_run, of_an_erased_user):
        assert browser.post(url, json={"score": 1}).status_code == 404
    assert agentseek.list_feedback(run_id) == []


def test_a_key_that_feedback_cannot_have_is_refused_with_the_run(ann):
    body = {"assistant_id": "chat", "feedback_keys": ["x" * 101]}
    for answer in (ann.http.post("/runs", json=body), ann.http.post("/runs/batch", json=[body])):
        assert (answer.status_code, "feedback_keys.0" in answer.text) == (422, True)


APP = "from starlette.applications import Starlette\napp = Starlette()\n"


def test_a_url_is_right_behind_a_proxy_and_any_page_may_use_it(serve):
    config = {"http": {"mount_prefix": "/agents", "app": "./app.py:app"}}
    server = serve(None, config, {"app.py": APP}, GRAPHS, OPEN_ACCESS="true")
    proxied = {"host": "ai.example.com", "x-forwarded-proto": "https", "daphne-root-path": "/site"}
    body = {"assistant_id": "chat", "input": HELLO, "feedback_keys": ["stars"]}
    events = server.http(**proxied).post("/agents/runs/stream", json=body).text
    token = events.partition('"https://ai.example.com/site/agents/feedback/tokens/')[2][:36]

    page, path = server.http(origin="https://shop.example.com"), f"/agents/feedback/tokens/{token}"
    asks = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "content-type",
    }
    for answer in (page.options(path, headers=asks), page.post(path, json={"score": 1})):
        assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (200, "*")
    assert page.post("/agents/threads").status_code == 403

    logging.getLogger("agentseek.api").error("POST %r failed", path)
    assert "/feedback/tokens/[hidden]" in server.logs()
    assert token not in server.logs()


async def start_a_child(state):
    parts = get_client().runs.stream(None, "chat", input=HELLO, feedback_keys=["stars"])
    return {"messages": [x.data["stars"] async for x in parts if x.event == "feedback"]}


def test_a_run_that_is_started_from_inside_needs_to_be_told_the_address(serve):
    parent = StateGraph(MessagesState).add_node(start_a_child).add_edge(START, "start_a_child")
    graphs, body = GRAPHS | {"parent": parent.compile()}, {"assistant_id": "parent", "input": HELLO}
    assert "Set FEEDBACK_BASE_URL" in serve(graphs=graphs).http().post("/runs/wait", json=body).text

    server = serve(graphs=graphs, FEEDBACK_BASE_URL="https://ai.example.com/")
    childs = server.http().post("/runs/wait", json=body).json()["messages"][-1]["content"]
    for url in (childs, Person(server).url(None)[1]):
        assert url.startswith("https://ai.example.com/feedback/tokens/")
        assert server.http().post(urlsplit(url).path, json={"score": 1}).status_code == 200
