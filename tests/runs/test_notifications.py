"""When events are committed, and who hears of them."""

import asyncio
import json
import threading
import time

import redis
from langchain_core.language_models import GenericFakeChatModel

from agentseek.core.db.writer import Operation, Writer
from runs.ending import Ending
from runs.storage.events import Record
from runs.streaming.frames import encode
from runs.streaming.relay import REPEAT_SECONDS, Followers
from tests.runs.faults.victim import Victim
from tests.runs.tracing.support import HELLO, ask, finished_run, graph_of


def test_only_a_replys_first_token_forces_a_commit(serve, monkeypatch):
    async def speak(state):
        await asyncio.sleep(0)
        return {"messages": await GenericFakeChatModel(messages=iter(["a b"])).ainvoke("hi")}

    posted, post = [], Writer.post
    monkeypatch.setattr(Writer, "post", lambda self, x: (posted.append(x), post(self, x)))
    client = serve(graphs={"agent": graph_of(("one", speak), ("two", speak))}).client()

    parts = client.runs.stream(None, "agent", input=HELLO, stream_mode="messages-tuple")
    tokens = [part.data[0]["content"] for part in parts if part.event == "messages"]

    assert tokens == ["a", " ", "b"] * 2
    at_once = [x.entry for x in posted if isinstance(x, Record) and not x.linger]
    assert [json.loads(text.partition(b"data: ")[2])[0]["content"] for text in at_once] == ["a"] * 2


def test_a_token_rides_on_a_queued_event_only_until_the_writer_begins_on_that():
    record = Record(None, encode("metadata", b"{}"))

    assert record.add("messages", b"1")
    assert not record.add("messages", b"2" * 100_000)
    taken = record._events()
    assert not record.add("messages", b"3")

    assert [text.rpartition(b" ")[2] for text, _ in taken] == [b"{}", b"1"]
    # A batch that is tried again has the same events.
    assert record._events() == taken


def test_a_new_follower_is_told_to_look_only_if_it_may_have_missed_something():
    followers = Followers()
    assert followers.of(b"busy") == []

    assert followers.hear("a", [b"busy", b"quiet"], is_all=False) == {b"busy"}
    assert followers.hear("a", [b"busy"], is_all=True) == set()

    assert (followers.of(b"busy"), followers.of(b"quiet")) == (["a"], [])


def test_a_server_hears_only_of_the_threads_that_its_readers_follow(deploy, services_for):
    project = deploy("faults", **services_for("cluster")).start()
    first = project.url
    project.serve()
    # Until then a new worker tells everyone.
    time.sleep(2 * REPEAT_SECONDS)

    def groups_that_hear(**where):
        with redis.Redis.from_url(project.environment["REDIS_URL"]).pubsub() as listener:
            listener.psubscribe(f"{project.environment['CELERY_QUEUE']}*")
            victim = Victim(project, **where).at_gate()
            victim.open_gate()
            victim.assert_whole()
            heard = list(iter(lambda: listener.get_message(timeout=0.2), None))[1:]
        return {x["channel"].rpartition(b"__")[2] for x in heard} - {b"following"}

    one, other = groups_that_hear(urls=[first]), groups_that_hear()

    assert (len(one), len(other), len(one | other | {b"everyone"})) == (1, 1, 3)


def test_an_event_that_shares_the_endings_commit_is_kept_though_it_came_later(serve, monkeypatch):
    post, is_busy, is_queued = Writer.post, threading.Event(), threading.Event()

    class SlowCommit(Operation):
        linger = 0

        @classmethod
        def apply(cls, alias, batch):
            is_busy.set()
            is_queued.wait(60)

    def with_a_late_event(writer, operation):
        if not isinstance(getattr(operation, "entry", None), Ending):
            return post(writer, operation)
        post(writer, SlowCommit())
        is_busy.wait(60)
        post(writer, operation)
        # As from a task that the graph has left behind.
        post(writer, Record(operation.fence, encode("values", b'"late"')))
        return is_queued.set()

    client = serve(graphs={"agent": graph_of(ask)}).client()
    monkeypatch.setattr(Writer, "post", with_a_late_event)

    run = finished_run(client, "agent", stream_resumable=True)

    *_, last = client.runs.join_stream(run["thread_id"], run["run_id"], last_event_id="-1")
    assert (run["status"], last.data) == ("success", "late")
