"""Starting a run in each of the ways in which a model may be heard."""

import pytest

from agentseek.core.compat.thread_protocol import THREAD_PROTOCOL
from tests.gateways.thread_protocol.support import Conversation
from tests.runs.tracing.support import HELLO, trace_of

_needs_protocol = pytest.mark.skipif(not THREAD_PROTOCOL.is_installed, reason="not in this release")
# The ways to start a run. In the last two a model streams: as chunks, or as content-block events.
WAYS = ["values", "messages-tuple", pytest.param("protocol", marks=_needs_protocol)]
STREAMED_WAYS = WAYS[1:]


def start(server, graph_id, way):
    """The ids of a new thread and of its run."""
    client = server.client()
    thread_id = client.threads.create()["thread_id"]
    if way != "protocol":
        run = client.runs.create(thread_id, graph_id, input=HELLO, stream_mode=way)
        return thread_id, run["run_id"]
    conversation = Conversation(server, thread_id=thread_id)
    return thread_id, conversation.start(graph_id, HELLO)


def ended(server, ids):
    client = server.client()
    client.runs.join(*ids)
    return client.runs.get(*ids)


def calls_of(server, run):
    return [x for x in trace_of(server.client(), run)["spans"] if x["kind"] == "model"]
