"""A model that needs no server, and small graphs around it."""

import asyncio
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, MessagesState, StateGraph
from langgraph_sdk import Auth

HELLO = {"messages": [{"role": "user", "content": "a private prompt"}]}
auth = Auth()


@auth.authenticate
async def by_name(authorization):
    return {"identity": authorization}


@auth.on.threads
async def own_threads(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


class Model(BaseChatModel):
    """At the price of gpt-4o-mini, a call costs $0.000027."""

    model: str = "gpt-4o-mini"
    usage: dict | None = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        reply = AIMessage("a private reply", usage_metadata=self.usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        await asyncio.sleep(0)
        return self._generate(messages)


def graph_of(*nodes, **compiling):
    builder = StateGraph(MessagesState).add_sequence(nodes)
    first = nodes[0][0] if isinstance(nodes[0], tuple) else nodes[0].__name__
    return builder.add_edge(START, first).compile(**compiling)


async def ask(state):
    return {"messages": [await Model().ainvoke(state["messages"])]}


@contextmanager
def answering(answer):
    """The URL of a server on loopback. `answer(path, body)` gives a content type and bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            kind, body = answer(self.path, self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def handle(self):
            # A client may have stopped waiting.
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def finished_run(client, graph_id, **more):
    thread_id = client.threads.create()["thread_id"]
    run = client.runs.create(thread_id, graph_id, input=HELLO, **more)
    client.runs.join(thread_id, run["run_id"])
    return client.runs.get(thread_id, run["run_id"])


def tokens(read, written, **details):
    counts = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    return counts | {f"{side}_token_details": kinds for side, kinds in details.items()}


def trace_of(client, run):
    return client.http.get(f"/threads/{run['thread_id']}/runs/{run['run_id']}/trace")


def usage(client, **search):
    return client.http.post("/usage/search", json=search)


def outline(trace):
    """Each span's path from the top, such as `node agent > model gpt-4o-mini`."""
    paths = {None: []}
    for span in trace["spans"]:
        paths[span["span_id"]] = [*paths[span["parent_id"]], f"{span['kind']} {span['name']}"]
    return [" > ".join(path) for path in paths.values() if path]
