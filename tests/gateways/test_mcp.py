import asyncio
import json
import re
from contextlib import asynccontextmanager

import httpx2
import jsonschema
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from tests.gateways.support import add_assistant, envelope, rpc, runs_of, says
from tests.support.services import eventually

MODERN = "2026-07-28"


@asynccontextmanager
async def connected(server, user, era="auto", path="/mcp"):
    async with (
        httpx2.AsyncClient(headers=user, timeout=60) as http,
        Client(streamable_http_client(server.url + path, http_client=http), mode=era) as client,
    ):
        yield client


def tool_names(http):
    names, cursor = [], {}
    while True:
        page = rpc(http, "/mcp", "tools/list", **cursor)["result"]
        names += [tool["name"] for tool in page["tools"]]
        if "nextCursor" not in page:
            return names
        cursor = {"cursor": page["nextCursor"]}


@pytest.mark.parametrize(
    ("era", "path", "version"), [("auto", "/mcp", MODERN), ("legacy", "/mcp/", "2025-11-25")]
)
async def test_the_official_client_lists_and_calls_tools(server, user, era, path, version):
    async with connected(server, user, era, path) as client:
        assert client.protocol_version == version
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        doubled = await client.call_tool("double", {"quantity": 21})
        shouted = await client.call_tool("shout", {"input": "hi"})
        with pytest.raises(MCPError, match="no tool 'missing'"):
            await client.call_tool("missing", {})

    assert tools["chat"].description == "Repeats what you say."
    assert tools["double"].input_schema["required"] == ["quantity"]
    assert tools["shout"].input_schema["properties"]["input"]["type"] == "string"
    assert tools["unbuildable"].input_schema == {"type": "object"}
    assert doubled.structured_content == {"quantity": 21, "total": 42}
    assert json.loads(doubled.content[0].text) == doubled.structured_content
    assert (shouted.is_error, shouted.content[0].text) == (False, "HI")


async def test_a_run_that_does_not_finish_is_a_failed_tool_that_says_why(server, user):
    causes = {"failing": "boom", "unbuildable": "no key", "asks_twice": "First?", "double": "quant"}
    causes |= {"pauses": "breakpoint"}
    async with connected(server, user) as client:
        for name, cause in causes.items():
            result = await client.call_tool(name, says("hi"))
            assert result.is_error
            assert cause in result.content[0].text


def test_a_cancelled_run_is_a_failed_tool(http, gate):
    call = envelope("tools/call", name="gated", arguments=says(gate))
    with http.stream("POST", "/mcp", json=call) as response:
        http.post(f"/runs/{runs_of(http)[0]['run_id']}/cancel").raise_for_status()
        result = json.loads(response.read())["result"]

    assert (result["isError"], result["content"][0]["text"]) == (True, "The run was cancelled.")


@pytest.mark.slow
def test_a_long_call_sends_heartbeats_and_then_its_result(http, gate):
    call = envelope("tools/call", name="gated", arguments=says(gate))
    with http.stream("POST", "/mcp", json=call) as response:
        chunks = response.iter_bytes()
        assert next(chunks) == b"\n"
        gate.touch()
        result = json.loads(b"".join(chunks))["result"]

    assert result["structuredContent"]["messages"][-1]["content"] == "It is open."


@pytest.mark.parametrize("era", ["auto", "legacy"])
async def test_a_client_that_asks_is_told_of_progress(server, user, gate, era):
    reported = []

    async def on_progress(progress, total, message):
        reported.append(progress)
        gate.touch()

    async with connected(server, user, era) as client:
        result = await client.call_tool("gated", says(gate), progress_callback=on_progress)

    assert reported[0] == 0
    assert result.structured_content["messages"][-1]["content"] == "It is open."


def test_a_chat_tool_has_a_short_schema_that_still_admits_a_whole_message(http):
    tools = rpc(http, "/mcp", "tools/list")["result"]["tools"]
    schema = next(tool["inputSchema"] for tool in tools if tool["name"] == "chat")
    whole = {"messages": [{"type": "human", "id": "1", "content": [{"type": "text", "text": "x"}]}]}

    result = rpc(http, "/mcp", "tools/call", name="chat", arguments=whole)["result"]

    assert "messages" in schema["properties"]
    assert len(json.dumps(schema)) < 600
    jsonschema.validate(whole, schema)
    assert result["structuredContent"]["messages"][-1]["content"] == "You said: x"


async def test_a_modern_client_that_gives_up_cancels_the_run(server, user, http, gate):
    async with connected(server, user) as client:
        calling = asyncio.create_task(client.call_tool("gated", says(gate)))
        await asyncio.to_thread(eventually, lambda: len(runs_of(http)) == 1)
        calling.cancel()
        await asyncio.to_thread(eventually, lambda: len(runs_of(http, status="interrupted")) == 1)

    assert runs_of(http)[0]["cancel_reason"] == "client_disconnected"


@pytest.mark.slow
def test_names_are_valid_and_distinct_and_stay_put_across_pages(http):
    before = tool_names(http)
    for name in ["My helper!", "助手", "x" * 200, "x" * 200, "chat", *["same"] * 50]:
        add_assistant(http, name)

    names = tool_names(http)

    assert names[: len(before) + 3] == [*before, "My_helper", "assistant", "x" * 64]
    assert len(set(names)) == len(names) == len(before) + 55
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)


def test_a_duplicate_keeps_answering_to_its_name_after_the_original_is_deleted(http):
    original = add_assistant(http, "twin")
    add_assistant(http, "twin", "double")
    name = tool_names(http)[-1]
    http.delete(f"/assistants/{original}").raise_for_status()

    result = rpc(http, "/mcp", "tools/call", name=name, arguments={"quantity": 1})["result"]

    assert name != "twin"
    assert result["structuredContent"]["total"] == 2


def test_versions_are_negotiated(http):
    for asked, agreed in [("2024-11-05", "2024-11-05"), ("1999-01-01", "2025-11-25")]:
        greeting = rpc(http, "/mcp", "initialize", protocolVersion=asked)["result"]
        assert greeting["protocolVersion"] == agreed

    refused = http.post("/mcp", json=envelope("ping"), headers={"MCP-Protocol-Version": "2099"})

    assert (refused.status_code, refused.json()["error"]["code"]) == (400, -32022)
    assert MODERN in refused.json()["error"]["data"]["supported"]


def test_a_call_whose_headers_name_another_tool_is_refused(http):
    meta = {"io.modelcontextprotocol/protocolVersion": MODERN}
    headers = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": "chat"}

    refused = http.post(
        "/mcp", json=envelope("tools/call", name="double", _meta=meta), headers=headers
    )

    assert (refused.status_code, refused.json()["error"]["code"]) == (400, -32020)
    assert runs_of(http) == []


def test_there_is_no_session_to_listen_to_or_end(http):
    notified = http.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"})

    assert (notified.status_code, notified.content) == (202, b"")
    assert http.get("/mcp").status_code == http.delete("/mcp").status_code == 405


def test_another_users_assistant_is_no_tool(http, stranger):
    unique = "secret_" + add_assistant(http, "secret").replace("-", "")

    assert "secret" in tool_names(http)
    assert "secret" not in tool_names(stranger)
    for name in ("secret", unique):
        call = {"name": name, "arguments": says("hi")}
        assert not rpc(http, "/mcp", "tools/call", **call)["result"]["isError"]
        assert rpc(stranger, "/mcp", "tools/call", **call)["error"]["code"] == -32602
