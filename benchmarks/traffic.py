"""The bytes that a long chat and a long run leave in the event log, and send to Postgres.

python -m benchmarks.traffic
"""

import base64
import os
import statistics
import tempfile
from contextlib import ExitStack, closing

from django.db.models import Sum
from django.db.models.functions import Length
from langchain_core.messages import AIMessage
from langgraph.graph import END, START, MessagesState, StateGraph

from tests.support.in_process import InProcess, set_up_django
from tests.support.proxy import Proxy
from tests.support.services import Postgres, new_database

LENGTH = 200
STREAMING = {"stream_mode": "values", "stream_resumable": True}


async def reply(state: MessagesState) -> dict[str, AIMessage]:
    return {"messages": AIMessage(base64.b64encode(os.urandom(768)).decode())}


def logged_megabytes(thread_id: str) -> str:
    from checkpoints.models import Blob
    from runs.models import Event
    from threads.state_copies import key_of

    tables = (
        Event.objects.filter(thread_id=thread_id),
        Blob.objects.filter(thread_id=key_of(thread_id)),
    )
    total = sum(rows.aggregate(size=Sum(Length("data"), default=0))["size"] for rows in tables)
    return f"{total / 1e6:.2f} MB"


def main() -> None:
    set_up_django()
    chat, steps = (StateGraph(MessagesState).add_node(reply).add_edge(START, "reply") for _ in "ab")
    steps.add_conditional_edges("reply", lambda x: END if len(x["messages"]) > LENGTH else "reply")
    graphs, hello = (
        {"chat": chat, "steps": steps},
        {"messages": [{"role": "user", "content": "Hi"}]},
    )
    with ExitStack() as stack:
        postgres = Postgres()
        stack.callback(postgres.remove)
        proxy = stack.enter_context(closing(Proxy(new_database(postgres.url))))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        project = stack.enter_context(InProcess(folder, graphs=graphs, DATABASE_URL=proxy.url))
        client, sent = project.start().client(), []
        thread = client.threads.create()["thread_id"]
        for _ in range(LENGTH):
            before = proxy.uploaded
            list(client.runs.stream(thread, "chat", input=hello, **STREAMING))
            sent.append((proxy.uploaded - before) / 1000)
        print(f"{LENGTH} turns log {logged_megabytes(thread)}")
        first, last = statistics.median(sent[:10]), statistics.median(sent[-10:])
        print(f"A turn sends {first:.0f} kB at first, {last:.0f} at last, {max(sent):.0f} at most")
        thread, limit = client.threads.create()["thread_id"], {"recursion_limit": 2 * LENGTH}
        list(client.runs.stream(thread, "steps", input=hello, config=limit, **STREAMING))
        print(f"{LENGTH} steps log {logged_megabytes(thread)}")


if __name__ == "__main__":
    main()
