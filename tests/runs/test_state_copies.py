"""Large states, which the event log and the thread's summary keep as differences."""

import random
from datetime import timedelta

import pytest
from django.db.models import Sum
from django.db.models.functions import Length
from django.utils import timezone
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from agentseek.core.db.bridge import atomic
from checkpoints.models import Blob
from runs.lifecycle.deletion import expire_logs
from runs.models import Event, Run
from threads import state_copies


def reply(state):
    noise = random.Random(len(state["messages"])).randbytes(5000).hex()
    return {"messages": AIMessage(f"{noise} é\u2028\0")}


class Chat:
    def __init__(self, served):
        self.client, self.http, self.live = served.client(), served.http(), {}
        self.thread = self.client.threads.create()["thread_id"]
        self.blobs = Blob.objects.filter(thread_id=state_copies.key_of(self.thread))

    def say(self, text="Hi", modes=("values",)):
        body = {"assistant_id": "chat", "input": {"messages": [text]}, "stream_resumable": True}
        sent = self.http.post(
            f"/threads/{self.thread}/runs/stream", json=body | {"stream_mode": modes}
        )
        run = sent.headers["content-location"].rpartition("/")[2]
        self.live[run] = sent.content.replace(b": heartbeat\n\n", b"")
        return run

    def expire(self, runs):
        with atomic():
            Run.objects.filter(pk__in=runs).update(
                log_expires_at=timezone.now() - timedelta(hours=1)
            )
            expire_logs(100)
        self.live = {run: text for run, text in self.live.items() if run not in runs}

    def assert_whole(self):
        for run, text in self.live.items():
            path = f"/threads/{self.thread}/runs/{run}/stream"
            assert self.http.get(path, headers={"Last-Event-ID": "-1"}).content == text
        values = self.client.threads.get_state(self.thread)["values"]
        assert self.client.threads.get(self.thread)["values"] == values
        assert self.client.threads.search(ids=[self.thread])[0]["values"] == values

    def copies(self):
        ids = list(self.blobs.values_list("blob_id", flat=True))
        return b"".join(state_copies.load(self.thread, ids).values())


@pytest.fixture
def chat(serve, database, services_for):
    graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    return Chat(serve(graphs={"chat": graph}, **services_for(database)))


@pytest.mark.slow
def test_a_chats_log_grows_with_its_length_and_not_with_the_square(chat):
    for _ in range(30):
        chat.say()

    stored = sum(x.aggregate(n=Sum(Length("data")))["n"] for x in (Event.objects, chat.blobs))
    assert stored < 4 * 30 * 5000
    chat.assert_whole()
    copy = chat.client.threads.copy(chat.thread)["thread_id"]
    chat.client.threads.delete(chat.thread)
    assert not chat.blobs.exists()
    assert len(chat.client.threads.get(copy)["values"]["messages"]) == 60


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.slow
def test_a_log_replays_to_the_byte_whatever_became_of_the_earlier_ones(chat, seed):
    chance = random.Random(seed)
    for _ in range(7):
        chat.say()
    for _ in range(14):
        last = chat.say(modes=chance.choice([["values"], ["updates"], ["values", "debug"]]))
        match chance.randrange(4):
            case 0:
                chat.expire(chance.sample(sorted(chat.live), chance.randint(1, len(chat.live))))
            case 1:
                body = {"thread_ids": [chat.thread], "strategy": "keep_latest"}
                chat.http.post("/threads/prune", json=body).raise_for_status()
            case 2:
                chat.client.runs.delete(chat.thread, last)
                del chat.live[last]
        chat.assert_whole()


def test_no_copy_outlives_its_use(chat):
    for _ in range(10):
        chat.say()
    withdrawn = chat.say("a secret")
    assert b"a secret" in chat.copies()

    chat.client.runs.delete(chat.thread, withdrawn)
    assert b"a secret" not in chat.copies()
    chat.expire(list(chat.live))

    assert not chat.blobs.exists()
    assert len(chat.client.threads.get(chat.thread)["values"]["messages"]) == 20


def test_a_chat_goes_on_after_what_its_worker_remembers_has_been_deleted(chat):
    for _ in range(3):
        chat.say()
    chat.expire(list(chat.live))
    assert not chat.blobs.exists()

    chat.say()

    chat.assert_whole()
