"""A chat whose threads may be shared, and a way to see what has been counted."""

from uuid import uuid4

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from langgraph_sdk import Auth

from agentseek.core import clock
from agentseek.core.db.bridge import atomic
from runs import retention
from runs.models import Run
from tests.support.services import eventually
from threads.models import Thread

auth = Auth()


@auth.authenticate
def authenticate(authorization):
    return authorization


@auth.on.threads.read
async def own_or_shared(ctx, value):
    return {"$or": [{"user": ctx.user.identity}, {"shared": True}]}


def reply(state):
    # With an id, as a model gives it. Old releases of LangGraph save a write before they add one.
    return {"messages": [AIMessage("Hello.", id=str(uuid4()))]}


def order(state):
    return {"messages": [AIMessage(f"You said {interrupt('Sure?')}.")]}


def built(*nodes, **options):
    graph = StateGraph(MessagesState).add_sequence(nodes)
    return graph.add_edge(START, nodes[0].__name__).compile(**options)


GRAPHS = {
    "chat": built(reply),
    "shop": built(reply, order),
    "nested": StateGraph(MessagesState)
    .add_node("shop", built(reply, order))
    .add_edge(START, "shop")
    .compile(),
    "parallel": StateGraph(MessagesState)
    .add_node(reply)
    .add_node(order)
    .add_edge(START, "reply")
    .add_edge(START, "order")
    .compile(),
}
HELLO = {"messages": [{"role": "user", "content": "Hi"}]}


class Person:
    def __init__(self, server):
        self.name = f"user-{uuid4().hex[:8]}"
        self.client = server.client(authorization=self.name)
        self.http = server.http(authorization=self.name)

    def thread(self, **metadata):
        return self.client.threads.create(metadata={"user": self.name, **metadata})["thread_id"]

    def run(self, thread=None, graph="chat", **options):
        """Once it has ended."""
        thread, options = thread or self.thread(), {"input": HELLO} | options
        run = self.client.runs.create(thread, graph, **options)
        self.client.runs.join(thread, run["run_id"])
        return run

    def give(self, run, **body):
        return self.http.post(path_of(run), json={"key": "thumbs"} | body)

    def given(self, run):
        return self.http.get(path_of(run)).raise_for_status().json()

    def url(self, thread, key="stars"):
        """The id of a new run, and its feedback URL."""
        parts = self.client.runs.stream(thread, "chat", input=HELLO, feedback_keys=[key])
        events = {part.event: part.data for part in parts}
        return events["metadata"]["run_id"], events["feedback"][key]


def path_of(run):
    return f"/threads/{run['thread_id']}/runs/{run['run_id']}/feedback"


def discard(run_id):
    """What the server does to a stateless run once its log has expired."""
    threads = Thread.objects.filter(runs=run_id)
    eventually(threads.exclude(discard_at=None).exists)
    with atomic():
        threads.update(discard_at=clock.now())
        Run.objects.filter(pk=run_id).update(log_expires_at=None)
        retention.discard_threads(1000)
    assert not Run.objects.filter(pk=run_id).exists()
