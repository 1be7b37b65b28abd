"""Each limit that the manual states, tried at ten times its value, under a cap on memory."""

import json
import re
from collections import Counter
from itertools import repeat
from uuid import UUID, uuid4

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.runs.webhooks.receiver import Receiver
from tests.support.memory import MEBIBYTE, cap_memory, on_linux, peaking_below
from tests.support.server import Deployment
from tests.support.services import eventually

pytestmark = [pytest.mark.processes, on_linux, pytest.mark.timeout(120)]

# Less than the defaults, to be quick. The largest list of ids below must still fit.
MAX_BODY_BYTES, MAX_STORED_BYTES = 4 * MEBIBYTE, MEBIBYTE
THREAD = f"/threads/{UUID(int=1)}"
DEEP = '{"a":' * 1000 + "1" + "}" * 1000
IDS = [str(UUID(int=number)) for number in range(100_000)]
WRONG = [1] * 1_000_000
UNKNOWN = dict.fromkeys(map(str, range(300_000)), 1)
CENTURY = 100 * 365.25 * 86400
RUN = {"assistant_id": "excess", "input": {"do": "return"}}
ITEM = {"namespace": ["a"], "key": "key", "value": {}}
WAYS_IN = {
    "API": "/runs/wait",
    "MCP": "/mcp",
    "A2A": "/a2a/chat",
    "OpenAI": "/v1/chat/completions",
    "commands": f"{THREAD}/commands",
    "subscription": f"{THREAD}/stream/events",
    "store": "/store/items/search",
}
PAGES = [
    *("/assistants/search", f"/assistants/{UUID(int=1)}/versions", "/threads/search"),
    *(f"{THREAD}/history", "/runs/crons/search", "/agents/search", "/runs/search"),
]


@pytest.fixture(scope="module")
def site(mode, services_for, tmp_path_factory):
    sizes = {"MAX_BODY_BYTES": MAX_BODY_BYTES, "MAX_STORED_BYTES": MAX_STORED_BYTES}
    with Deployment(tmp_path_factory.mktemp(mode), "limits", **sizes, **services_for(mode)) as site:
        site.start().client().threads.create(thread_id=str(UUID(int=1)))
        for process in site.processes:
            cap_memory(process, 1024 * MEBIBYTE)
        yield site


def shown(response):
    return f"{response.status_code} {response.text[:1000]}"


def get(path, **options):
    return lambda site: shown(site.http().get(path, **options))


def post(path, body, method="POST", **headers):
    """The text "DEEP" stands for a value that Python could not encode."""
    text = json.dumps(body).replace('"DEEP"', DEEP)
    return lambda site: shown(site.http(**headers).request(method, path, content=text))


def upload(path):
    pieces = 10 * MAX_BODY_BYTES // MEBIBYTE
    return lambda site: shown(site.http().post(path, content=repeat(b" " * MEBIBYTE, pieces)))


def chat(*messages, **headers):
    messages = [{"role": "user", "content": "Hello"}, *messages]
    return post("/v1/chat/completions", {"model": "chat", "messages": messages}, **headers)


def call(path, method, params, **headers):
    return post(path, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, **headers)


def say(message, times=1, copies=1):
    def reply(site):
        with connect(f"ws{site.url[4:]}{THREAD}/stream/events", proxy=None) as socket:
            for _ in range(times):
                socket.send(message * copies)
                try:
                    heard = socket.recv(60)
                except ConnectionClosed as closing:
                    return f"closed {closing.rcvd.code}"
            return heard

    return reply


def run(do, to="nothing", **headers):
    """How a run of tests/projects/limits/excess.py ends. Its thread must still be readable."""

    def ending(site):
        client = site.client(**headers)
        thread, given = client.threads.create()["thread_id"], {"do": do, "to": to}
        made = client.runs.create(thread, "excess", input=given, stream_mode=["values", "custom"])
        site.http(**headers).get(f"/threads/{thread}/runs/{made['run_id']}/join")
        for part in ("", "/state", "/history"):
            site.http(**headers).get(f"/threads/{thread}{part}").raise_for_status()
        ended = client.runs.get(thread, made["run_id"])
        error = str(ended.get("error"))
        assert len(error) < MAX_STORED_BYTES
        return f"{ended['status']} {error[:1000]}"

    return ending


def limited(attempt, **limits):
    """`attempt` is given the header of a new tenant that has these limits."""

    def outcome(site):
        site.http().post(f"/limits/{(tenant := uuid4())}", json=limits).raise_for_status()
        return attempt(authorization=str(tenant))(site)

    return outcome


def counted(responses):
    return str(dict(Counter(response.status_code for response in responses)))


def fifty_creates(**headers):
    def statuses(site):
        with site.http(**headers) as http:
            return counted(
                http.post("/runs", json=RUN | {"after_seconds": 3600}) for _ in range(50)
            )

    return statuses


def wrong_passwords(site):
    token = "t" * 32
    form = {"csrfmiddlewaretoken": token, "username": "root", "password": "wrong"}
    with site.http(cookie=f"csrftoken={token}") as http:
        return counted(http.post("/admin/login/", data=form) for _ in range(50))


def endless_reply(site):
    with Receiver() as receiver, site.http() as http:
        site.client().runs.wait(None, **RUN, webhook=receiver.url.replace("hook", "endless"))
        eventually(lambda: receiver.count() == 1 and http.get("/pending-webhooks").json() == 0)
        return f"{receiver.count()} call"


SUBSCRIBE = {"id": 1, "method": "subscription.subscribe", "params": {"channels": ["values"]}}
TOOL_CALL = {"id": "1", "function": {"name": "tool", "arguments": DEEP}}
LONG_KEY = {"Idempotency-Key": "k" * 2550}
MESSAGE = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "Hello"}]}
START = {"id": 1, "method": "run.start", "params": RUN}
# The limit and the way in, what is tried, and a pattern for the outcome.
CASES = [
    *((f"body, {way}", upload(path), "413 .*MAX_BODY_BYTES") for way, path in WAYS_IN.items()),
    ("body, admin", upload("/admin/login/"), "413 .*MAX_BODY_BYTES"),
    ("body, custom route", upload("/upload"), "413 .*MAX_BODY_BYTES"),
    ("body, WebSocket", say(" ", copies=10 * MAX_BODY_BYTES), "closed 1009"),
    ("body, get_client", run("post", "large"), "error .*MAX_BODY_BYTES"),
    *((f"depth, {way}", post(path, "DEEP"), "4.. .*100 levels") for way, path in WAYS_IN.items()),
    ("depth, WebSocket", say(DEEP), ".*100 levels"),
    ("depth, tool call", chat({"role": "assistant", "tool_calls": [TOOL_CALL]}), "400 .*arguments"),
    ("depth, query", get(f"{THREAD}/stream", params={"stream_modes": "[" * 1000}), "422 "),
    ("depth, store value", post("/store/items", ITEM | {"value": "DEEP"}, "PUT"), "422 .*100 lev"),
    ("depth, graph's store value", run("put", "deep"), "error .*store item"),
    ("depth, graph's state", run("return", "deep"), "error "),
    ("depth, graph's question", run("ask", "deep"), "error "),
    ("depth, graph's event", run("emit", "deep"), "success "),
    ("stored, state", run("return", "large"), "error .*TooLargeToStore"),
    ("stored, event", run("emit", "large"), "error .*TooLargeToStore"),
    ("stored, state never copied", run("return", "vast"), "error .*TooLargeToStore"),
    ("stored, event never copied", run("emit", "vast"), "error .*TooLargeToStore"),
    ("stored, question", run("ask", "large"), "error .*TooLargeToStore"),
    ("stored, error", run("raise", "large"), "error .*ValueError"),
    ("header", get("/ok", headers={"x-long": "a" * 655_360}), "431 .*65536 bytes"),
    ("headers", get("/ok", headers={f"x{n}": "a" for n in range(5000)}), "431 .*500 headers"),
    *((f"page, {path}", post(path, {"limit": 10_000}), "422 .*limit.*1000") for path in PAGES),
    ("page, runs", get(f"{THREAD}/runs?limit=10000"), "422 .*limit.*1000"),
    ("page, history", get(f"{THREAD}/history?limit=10000"), "422 .*limit.*1000"),
    ("batch", post("/runs/batch", [RUN] * 10_000), "422 .*1000 items"),
    ("ids, search", post("/threads/search", {"ids": IDS}), "422 .*10000 items"),
    ("ids, prune", post("/threads/prune", {"thread_ids": IDS}), "422 .*10000 items"),
    ("ids, cancel", post("/runs/cancel", {"run_ids": IDS}), "422 .*10000 items"),
    (
        "extract",
        post("/threads/search", {"extract": {f"k{n}": "values.a" for n in range(1000)}}),
        "422 .*100 items",
    ),
    ("wrong items, API", post("/threads/search", {"select": WRONG}), "422 .*select.0"),
    ("wrong items, store", post("/store/items", ITEM | {"namespace": WRONG}, "PUT"), "422 "),
    ("wrong items, nested", post("/runs", RUN | {"config": {"tags": WRONG}}), "422 .*tags.0"),
    ("wrong items, batch", post("/runs/batch", WRONG), "422 "),
    ("wrong items, extract", post("/threads/search", {"extract": UNKNOWN}), "422 .*extract"),
    ("wrong items, usage", post("/usage/search", UNKNOWN), "422 "),
    ("wrong items, OpenAI", chat(*WRONG), "400 .*messages.1"),
    (
        "wrong items, A2A",
        call("/a2a/chat", "SendMessage", {"message": MESSAGE | {"parts": WRONG}}),
        "200 .*parts.0",
    ),
    ("feedback_keys", post("/runs", RUN | {"feedback_keys": ["k"] * 1000}), "422 .*100 items"),
    ("graph id", post("/assistants", {"graph_id": "g" * 2550}), "422 .*255 char"),
    ("name", post("/assistants", {"graph_id": "chat", "name": "n" * 2550}), "422 .*255 char"),
    ("after_seconds", post("/runs", RUN | {"after_seconds": 10 * CENTURY}), "422 .*after_seconds"),
    ("ttl", post("/threads", {"ttl": {"ttl": 10 * CENTURY / 60}}), "422 .*ttl"),
    ("key, API", post("/runs", RUN, **LONG_KEY), "422 .*255"),
    ("key, OpenAI", chat(**LONG_KEY), "4.. .*255"),
    ("key, MCP", call("/mcp", "tools/call", {"name": "chat"}, **LONG_KEY), "200 .*255"),
    ("key, A2A", call("/a2a/chat", "SendMessage", {"message": MESSAGE}, **LONG_KEY), "200 .*255"),
    ("key, commands", post(f"{THREAD}/commands", START, **LONG_KEY), ".*255"),
    ("namespace", post("/store/items", ITEM | {"namespace": ["a" * 10_240]}, "PUT"), "422 .*1024"),
    ("namespace, graph", run("put far"), "error .*1024"),
    ("item key", post("/store/items", ITEM | {"key": "k" * 30_720}, "PUT"), "422 .*3072"),
    ("item key, graph", run("put long key"), "error .*3072"),
    (
        "conditions",
        post("/store/items/search", {"filter": {f"k{n}": n for n in range(5000)}}),
        "422 .*500",
    ),
    ("conditions, graph", run("filter"), "error .*500"),
    ("subscriptions", say(json.dumps(SUBSCRIBE), 2560), ".*256 subscriptions"),
    ("webhook URL", post("/runs", RUN | {"webhook": f"http://127.0.0.1/{'a' * 40_960}"}), "422 "),
    ("webhook reply", endless_reply, "1 call"),
    ("runs_per_minute", limited(fifty_creates, runs_per_minute=5), "{200: 5, 429: 45}"),
    ("queued_runs", limited(fifty_creates, queued_runs=5), "{200: 5, 429: 45}"),
    *(
        (name, limited(lambda **user: run("spend", **user), **{name: 1000}), "error .*BudgetExc")
        for name in ("tokens_per_run", "tokens_per_day")
    ),
    ("sign-in", wrong_passwords, "{200: 5, 429: 45}"),
]


@pytest.mark.parametrize(("attempt", "pattern"), [pytest.param(*x[1:], id=x[0]) for x in CASES])
def test_ten_times_a_limit_is_refused_or_fails_one_run(site, attempt, pattern):
    with peaking_below(200 * MEBIBYTE, *site.processes):
        outcome = attempt(site)

    assert re.match(pattern, outcome), outcome
    assert site.http().get("/ok").status_code == 200
    assert site.client().runs.wait(None, **RUN)["do"] == "return"
