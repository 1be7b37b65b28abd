"""LangSmith tracing, against a stand-in on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest

from tests.support.services import eventually


class LangSmith(BaseHTTPRequestHandler):
    def do_GET(self):
        limits = ("size_limit", "scale_up_nthreads_limit", "scale_up_qsize_trigger")
        sizes = dict.fromkeys([*limits, "scale_down_nempty_trigger"], 100)
        self.answer({"batch_ingest_config": sizes | {"use_multipart_endpoint": False}})

    def do_POST(self):
        self.answer(
            {"id": str(uuid4()), "url": "rate-it-here", "expires_at": "2100-01-01T00:00:00Z"}
        )

    do_PATCH = do_POST

    def answer(self, data):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.heard.append((self.path, body.decode(errors="replace")))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def langsmith():
    with ThreadingHTTPServer(("127.0.0.1", 0), LangSmith) as server:
        server.heard = []
        server.variables = {
            "LANGSMITH_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "LANGSMITH_API_KEY": "test",
            "LANGSMITH_PROJECT": "usual",
            "LANGSMITH_DISABLE_RUN_COMPRESSION": "true",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_nothing_is_sent_unless_tracing_is_turned_on(deploy, langsmith):
    project = deploy("http", **langsmith.variables).start()
    http, run = project.http(), {"assistant_id": "echo", "input": {}}
    assert http.get("/info").json()["flags"]["langsmith"] is False
    http.post(
        "/runs/wait", json=run | {"langsmith_tracer": {"project_name": "x"}}
    ).raise_for_status()
    events = http.post("/runs/stream", json=run | {"feedback_keys": ["stars"]}).text
    assert f"{project.url}/feedback/tokens/" in events
    project.server.stop()
    assert langsmith.heard == []


def test_a_run_is_traced_to_the_usual_project_and_its_own_without_credentials(deploy, langsmith):
    project = deploy("http", LANGSMITH_TRACING="true", **langsmith.variables).start()
    assert project.http().get("/info").json()["flags"]["langsmith"] is True
    example_id, secret = str(uuid4()), uuid4().hex
    parts = project.client().runs.stream(
        None,
        "echo",
        input={},
        context={"openai_api_key": secret},
        feedback_keys=["stars"],
        langsmith_tracing={"project_name": "chosen", "example_id": example_id},
    )
    events = {part.event: part.data for part in parts}
    run_id = events["metadata"]["run_id"]
    assert events["feedback"] == {"stars": "rate-it-here"}
    [asked] = [json.loads(body) for path, body in langsmith.heard if path == "/feedback/tokens"]
    assert (asked["run_id"], asked["feedback_key"]) == (run_id, "stars")

    def roots():
        batches = [json.loads(body) for path, body in langsmith.heard if path == "/runs/batch"]
        posted = [run for batch in batches for run in batch.get("post", ())]
        return {run["session_name"]: run for run in posted if run["name"] == "echo"}

    eventually(lambda: roots().keys(), {"usual", "chosen"})
    assert roots()["usual"]["id"] == run_id
    assert roots()["chosen"]["reference_example_id"] == example_id
    project.server.stop()
    assert secret not in repr(langsmith.heard)


REFUSES = """
from langgraph.graph import START, MessagesState, StateGraph

def refuse(state, config):
    raise ValueError("Refused " + config["configurable"]["api_key"])

graph = StateGraph(MessagesState).add_node(refuse).add_edge(START, "refuse")
"""


def test_a_traced_error_holds_no_credential(deploy, langsmith):
    given = {"config": {"graphs": {"refuses": "./a.py:graph"}}, "files": {"a.py": REFUSES}}
    project = deploy(**given, LANGSMITH_TRACING="true", **langsmith.variables).start()

    run = {"assistant_id": "refuses", "input": {}, "context": {"api_key": "open-sesame"}}
    project.http().post("/runs/wait", json=run)
    eventually(lambda: "Refused [hidden]" in repr(langsmith.heard))
    project.server.stop()

    assert "open-sesame" not in repr(langsmith.heard)
