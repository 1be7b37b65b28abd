import json
from uuid import uuid4

import pytest

from tests.gateways.support import envelope, rpc, says, spoiled

MESSAGE = {"messageId": "m", "role": "user", "parts": [{"text": "hi"}]}
CALLS = {
    "/mcp": envelope("tools/call", name="chat", arguments=says("hi")),
    "/a2a/chat": envelope("message/send", message=MESSAGE),
}
ONE_OPEN_GRAPH = {"graphs": {"chat": "./agents.py:chat"}, "auth": {}}


@pytest.mark.parametrize("path", CALLS)
def test_a_malformed_envelope_gets_json_rpcs_own_error(http, path):
    batch = json.dumps([envelope("ping")])
    for body, code in [("{", -32700), ("[" * 5000, -32700), ("", -32600), (batch, -32600)]:
        refused = http.post(path, content=body)
        assert (refused.status_code, refused.json()["error"]["code"]) == (400, code)


@pytest.mark.slow
def test_odd_values_anywhere_in_a_body_never_fail_the_server(http):
    meta = {"io.modelcontextprotocol/protocolVersion": "2025-11-25"}
    sent = MESSAGE | {"contextId": "c", "taskId": ""}
    bodies = [
        ("/mcp", envelope("tools/list", cursor="0", _meta=meta)),
        ("/mcp", envelope("tools/call", name="shout", arguments={"input": "a"})),
        ("/a2a/chat", envelope("tasks/get", id="x")),
        ("/a2a/shout", envelope("message/send", message=sent, metadata={})),
        ("/agents/search", {"name": "chat", "metadata": {}, "limit": 1}),
        ("/runs/search", {"agent_id": "chat", "thread_id": None, "metadata": {}, "offset": 0}),
        ("/runs/wait", {"agent_id": "shout", "thread_id": None, "messages": [{}]}),
    ]
    for path, body in bodies:
        for odd in spoiled(body):
            response = http.post(path, content=json.dumps(odd))
            assert response.status_code < 500, (path, odd)
            assert "The server failed" not in response.text, (path, odd)


@pytest.mark.parametrize("path", CALLS)
def test_the_auth_handlers_refusals_keep_their_statuses(server, path):
    with server.http() as nobody, server.http(**{"x-user": "reader"}) as reader:
        assert nobody.post(path, json=CALLS[path]).status_code == 401
        assert reader.post(path, json=CALLS[path]).status_code == 403


def test_disable_mcp_and_disable_assistants_remove_their_routes_alone(serve):
    config = ONE_OPEN_GRAPH | {"http": {"disable_mcp": True, "disable_assistants": True}}
    with serve("gateways", config).http() as http:
        for path in ("/mcp", "/mcp/", "/agents/search"):
            assert http.post(path, json=CALLS["/mcp"]).status_code == 404
        # With one graph, a client need not name it.
        assert http.get("/.well-known/agent-card.json").json()["name"] == "chat"
        assert http.post("/runs/wait", json=says("hi")).json()["run"]["status"] == "success"


def test_disable_a2a_and_disable_runs_remove_their_routes_alone(serve):
    config = ONE_OPEN_GRAPH | {"http": {"disable_a2a": True, "disable_runs": True}}
    with serve("gateways", config).http() as http:
        removed = [http.post(path) for path in ("/a2a/chat", "/runs/search", "/runs/wait")]
        removed += [http.get(f"{x}/.well-known/agent-card.json") for x in ("", "/a2a/chat")]
        removed += [http.get(f"/runs/{uuid4()}")]

        assert all("no route" in response.json()["detail"] for response in removed)
        assert http.get("/agents/chat").status_code == 200
        assert not rpc(http, "/mcp", "tools/call", **CALLS["/mcp"]["params"])["result"]["isError"]
        assert "/mcp" in http.get("/openapi.json").json()["paths"]
