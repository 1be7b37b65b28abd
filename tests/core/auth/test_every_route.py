"""Every registered route, called by someone who has no right to what it names.

A new route is walked by itself. If it needs a body, the walk fails until it is given one here.
"""

import inspect
import re

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.core.auth.support import bearer, new_user

# A browser's script tag and a load balancer can send no credentials.
OPEN = {"/", "/ok", "/info", "/metrics", "/docs", "/openapi.json", "/ui/{name}/{file}"}
OPEN_ROUTES = {"HEAD /", "HEAD /ok", *(f"GET {path}" for path in OPEN)}
# Its token stands in for credentials.
BY_TOKEN = "/feedback/tokens/{token}"
OPEN, OPEN_ROUTES = {*OPEN, BY_TOKEN}, {*OPEN_ROUTES, f"GET {BY_TOKEN}", f"POST {BY_TOKEN}"}
# It names no row: only which script a page is to load.
FOR_ANY_USER = {"/ui/{name}"}
PRIVATE = "for-the-owner-only"


def routes():
    # It reads the open project as it is imported.
    from agentseek.web.api import api_patterns

    found = set()
    for pattern in api_patterns:
        is_ninjas = inspect.isfunction(pattern.callback)
        view = is_ninjas and inspect.getclosurevars(pattern.callback).nonlocals.get("self")
        methods = [x for each in view.operations for x in each.methods] if view else ["GET"]
        found |= {(method, f"/{pattern.pattern}") for method in methods}
    listed = sorted(found)
    assert len(listed) > 60
    return [(method, re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", path)) for method, path in listed]


class Belongings:
    """One of everything, on a paused thread with a run still to come."""

    def __init__(self, server):
        self.name, self.client = new_user(server)
        client, metadata = self.client, {"note": PRIVATE}
        assistant = client.assistants.create("asks", name=PRIVATE, metadata=metadata)
        thread_id = client.threads.create(metadata=metadata)["thread_id"]
        asked = client.runs.wait(thread_id, "asks", input={"text": PRIVATE}, metadata=metadata)
        run = client.runs.create(thread_id, "asks", input={"text": PRIVATE}, after_seconds=9999)
        cron = client.crons.create("asks", schedule="0 0 1 1 *", metadata=metadata)
        client.store.put_item([self.name, PRIVATE], "key", {"note": PRIVATE})
        self.interrupt_id = asked["__interrupt__"][0]["id"]
        self.ids = {
            "thread_id": thread_id,
            "run_id": run["run_id"],
            "token": run["run_id"],
            "cron_id": cron["cron_id"],
            "checkpoint_id": client.threads.get_state(thread_id)["checkpoint_id"],
            **dict.fromkeys(("assistant_id", "agent_id"), assistant["assistant_id"]),
            **dict.fromkeys(("name", "file", "namespace"), "x"),
        }

    def snapshot(self):
        client, thread_id = self.client, self.ids["thread_id"]
        return [
            client.threads.search(),
            client.threads.get_history(thread_id),
            client.runs.list(thread_id),
            client.assistants.search(),
            client.assistants.get_versions(self.ids["assistant_id"]),
            client.crons.search(),
            client.store.search_items([]),
        ]

    def bodies(self, path):
        """Valid bodies for the route, with the owner's ids wherever a body can hold one."""
        ids = self.ids
        run = {"assistant_id": "asks" if "{thread_id}" in path else ids["assistant_id"]}
        start = run | {"input": {"text": "x"}, "if_not_exists": "create"}
        item = {"namespace": [self.name], "key": "key", "value": {}}
        message = {"role": "user", "messageId": "1", "parts": [{"kind": "data", "data": {}}]}
        answer = {"interrupt_id": self.interrupt_id, "response": "yes"}
        rpc = {"jsonrpc": "2.0", "id": 1}
        mcp = [
            rpc | {"method": "tools/list"},
            rpc | {"method": "tools/call", "params": {"name": ids["assistant_id"]}},
        ]
        chat = {"model": ids["assistant_id"], "messages": [{"role": "user", "content": "x"}]}
        special = {
            "/threads": [{"thread_id": ids["thread_id"], "if_exists": "do_nothing"}],
            "/assistants": [run | {"graph_id": "asks", "if_exists": "do_nothing"}],
            "/assistants/{assistant_id}/rollout": [{"version": 1, "percent": 0}],
            "/threads/prune": [{"thread_ids": [ids["thread_id"]]}],
            "/threads/search": [{}, {"ids": [ids["thread_id"]]}],
            "/runs/search": [{}, {"thread_id": ids["thread_id"]}],
            "/runs/crons/search": [{}, run],
            "/usage/search": [{"group_by": ["user"]}],
            "/runs/batch": [[start]],
            "/runs/cancel": [
                {"status": "all"},
                {"thread_id": ids["thread_id"], "run_ids": [ids["run_id"]]},
            ],
            "/store/items": [item, item | {"namespace": [self.name, PRIVATE]}],
            "/store/items/search": [{"namespace_prefix": []}, {"namespace_prefix": [self.name]}],
            "/store/namespaces": [{}, {"prefix": ["*"]}, {"suffix": [PRIVATE]}],
            "/threads/{thread_id}/stream/events": [{"channels": ["values"]}],
            "/threads/{thread_id}/commands": [
                {"id": 1, "method": "run.start", "params": start},
                {"id": 1, "method": "input.respond", "params": answer},
            ],
            "/v1/chat/completions": [chat],
            "/threads/{thread_id}/feedback": [{"key": "key", "score": 1, "message_id": "x"}],
            "/threads/{thread_id}/runs/{run_id}/feedback": [{"key": "key", "score": 1}],
            "/mcp": mcp,
            "/mcp/": mcp,
            "/a2a/{assistant_id}": [
                rpc | {"method": "message/send", "params": {"message": message}}
            ],
        }
        usual = start | {"schedule": "0 0 1 1 *", "version": 1, "name": "x", "checkpoint": {}}
        return special.get(path, [usual | {"metadata": {"by": "another"}}])

    def walk(self, server, headers, skipped=OPEN):
        """Yields each call's route, status and text. Of a stream, that is its first chunk."""
        query = {"assistant_id": self.ids["assistant_id"], "key": "key"}
        query["namespace"] = f"{self.name}.{PRIVATE}"
        with server.http(**headers, **{"last-event-id": "-1"}) as http:
            for method, path in routes():
                for body in self.bodies(path) if path not in skipped else ():
                    url = path.format(**self.ids)
                    with http.stream(method, url, json=body, params=query) as answer:
                        is_stream = "event-stream" in answer.headers.get("content-type", "")
                        text = next(answer.iter_text()) if is_stream else answer.read().decode()
                    yield f"{method} {path}", answer.status_code, text


@pytest.fixture
def owner(server):
    belongings = Belongings(server)
    before = belongings.snapshot()
    yield belongings
    assert belongings.snapshot() == before


@pytest.mark.slow
def test_without_credentials_only_the_open_routes_answer(server, owner):
    answered = {route for route, status, _ in owner.walk(server, {}, ()) if status != 401}
    assert answered == OPEN_ROUTES


def test_a_handler_that_denies_all_is_asked_by_every_route(server, owner):
    answers = owner.walk(server, bearer("nobody"), OPEN | FOR_ANY_USER)
    assert [answer for answer in answers if "You may not do this" not in answer[2]] == []


@pytest.fixture(params=["access", "no_handler", "forgetful"])
def each_auth(request, server, serve, database, services_for):
    """With a handler for everything, with none, and with those for `create` and `read` alone."""
    if request.param == "access":
        return server
    return serve("auth", {"auth": {"path": f"./{request.param}.py:auth"}}, **services_for(database))


@pytest.mark.slow
def test_without_auth_another_machine_gets_only_the_open_routes(serve, database, services_for):
    server = serve("auth", {"auth": None}, **services_for(database))
    owner = Belongings(server)
    before = owner.snapshot()
    for elsewhere in ({"x-forwarded-for": "203.0.113.7"}, {"host": "rebound.example"}):
        answers = owner.walk(server, elsewhere | {"x-api-key": "a guess"}, ())
        assert {route for route, status, _ in answers if status != 401} == OPEN_ROUTES
    assert owner.snapshot() == before


@pytest.mark.slow
def test_another_user_sees_and_changes_nothing_by_any_route(each_auth):
    server, owner = each_auth, Belongings(each_auth)
    before, (name, _) = owner.snapshot(), new_user(server)
    answers = list(owner.walk(server, bearer(name), OPEN | FOR_ANY_USER))
    assert [x for x in answers if x[1] in (400, 401, 405, 422) or x[1] >= 500] == []
    # The store's answers repeat a namespace that the other user has just written to.
    assert [x for x in answers if PRIVATE in x[2] and "/store/" not in x[0]] == []
    assert [x for x in answers if f'"note":"{PRIVATE}"' in x[2]] == []
    by_id = [x for x in answers if "_id}" in x[0] and not x[0].endswith("/commands")]
    assert [x for x in by_id if x[1] not in (404, 409)] == []
    assert owner.snapshot() == before


@pytest.mark.slow
def test_staff_with_a_read_only_handler_read_everything_and_change_nothing(server, owner):
    staff, ids = server.client(**bearer("staff")), owner.ids
    assert staff.threads.get_state(ids["thread_id"])["values"] == {"text": PRIVATE}
    assert staff.runs.get(ids["thread_id"], ids["run_id"])["status"] == "pending"
    assert staff.assistants.get(ids["assistant_id"])["name"] == PRIVATE
    assert staff.store.get_item([owner.name, PRIVATE], "key")["value"] == {"note": PRIVATE}
    waiting = {path for _, path in routes() if path.endswith(("/join", "/wait", "/stream"))}
    answers = list(owner.walk(server, bearer("staff"), OPEN | FOR_ANY_USER | waiting))
    assert {status for route, status, _ in answers if route.startswith("GET /threads")} == {200}
    changing = ("PUT", "PATCH", "DELETE")
    # Whoever may read a run may give and withdraw feedback of their own.
    answers = [x for x in answers if not x[0].endswith("/feedback")]
    assert {status for route, status, _ in answers if route.startswith(changing)} == {403}


def test_the_websocket_opens_for_the_owner_alone(server, owner):
    url = f"ws://127.0.0.1:{server.port}/threads/{owner.ids['thread_id']}/stream/events"
    with connect(url, additional_headers=bearer(owner.name)):
        pass
    for headers in ({}, bearer("nobody"), bearer("another")):
        with pytest.raises(InvalidStatus, match="403"):
            connect(url, additional_headers=headers)


def test_a_gateway_does_not_reach_another_users_thread_through_a_shared_agent(server, owner):
    ids, http = owner.ids, server.http(**bearer("another"))
    message = {"role": "user", "messageId": "1", "parts": [{"kind": "data", "data": {"text": "x"}}]}
    calls = [
        ("message/send", {"message": message | {"contextId": ids["thread_id"]}}),
        ("message/send", {"message": message | {"taskId": ids["run_id"]}}),
        ("tasks/get", {"id": ids["run_id"]}),
        ("tasks/cancel", {"id": ids["run_id"]}),
    ]
    for method, params in calls:
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        answer = http.post("/a2a/asks", json=call)
        assert ("error" in answer.json(), PRIVATE in answer.text) == (True, False), method
    for path in ("/runs", "/runs/wait", "/runs/stream"):
        body = {"agent_id": "asks", "thread_id": ids["thread_id"], "input": {"text": "x"}}
        assert http.post(path, json=body).status_code == 404


def test_a_runs_config_cannot_point_it_at_another_users_thread(server, owner):
    _, client = new_user(server)
    theirs = {"configurable": {"thread_id": owner.ids["thread_id"]}}
    thread_id = client.threads.create()["thread_id"]
    assert "text" not in client.runs.wait(thread_id, "whoami", input={}, config=theirs)
    place = {"thread_id": owner.ids["thread_id"], "checkpoint_id": owner.ids["checkpoint_id"]}
    http = server.http(**client.http.client.headers)
    for path in ("state/checkpoint", "history", "runs/wait"):
        body = {"checkpoint": place, "assistant_id": "asks"}
        assert PRIVATE not in http.post(f"/threads/{thread_id}/{path}", json=body).text
