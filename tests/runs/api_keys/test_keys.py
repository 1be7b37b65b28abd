"""What an API key lets another machine do, and for which tenant."""

import json
from unittest.mock import patch
from uuid import uuid4

import openai
import pytest
from django.core.management import CommandError
from django.db.backends.utils import CursorWrapper
from langgraph_sdk import Auth, get_sync_client
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from agentseek import set_limits
from runs.api_keys.models import ApiKey
from runs.crons.firing import fire_now
from runs.crons.models import Cron
from runs.models import Run
from tests.gateways.support import envelope, says
from tests.runs.api_keys.support import (
    AFAR,
    LANGSMITH_KEY,
    UNKNOWN_KEY,
    create_key,
    project,
    with_key,
)
from tests.support.following import server_sent_events

NEVER = "0 0 29 2 *"


def tenant_of(run):
    return Run.objects.get(pk=run["run_id"]).tenant


def delayed_run(client, **options):
    return client.runs.create(None, "approval", input={}, after_seconds=3600, **options)


def test_a_key_reaches_all_data_in_either_header_until_it_is_revoked(server, thread):
    key, successor = create_key("shop"), create_key("shop")
    sdk = get_sync_client(url=server.url, api_key=key, headers=AFAR)
    bearer = server.http(**with_key(LANGSMITH_KEY), authorization=f"bearer {key}")

    assert sdk.threads.get(thread)["thread_id"] == thread
    assert bearer.get(f"/threads/{thread}").status_code == 200

    ApiKey.objects.filter(ending=key[-4:]).revoke()

    assert bearer.get(f"/threads/{thread}").status_code == 401
    assert server.http(**with_key(successor)).get(f"/threads/{thread}").status_code == 200
    assert server.http(**{"x-api-key": key}).get(f"/threads/{thread}").status_code == 200


def test_what_is_stored_of_a_key_does_not_open_the_door(server):
    key = create_key("stored")
    row = ApiKey.objects.values().get(name="stored")

    assert key[-12:] not in str(row)
    assert server.http(**with_key(row["digest"])).post("/threads").status_code == 401


def test_every_protocol_asks_for_the_key(server):
    key, hello = create_key("protocols"), {"messageId": "1", "parts": [{"text": "Hi"}]}
    calls = {
        "/mcp": envelope("tools/list"),
        "/a2a/chat": envelope("SendMessage", message=hello | {"role": "ROLE_USER"}),
        "/agents/search": {},
        "/store/items/search": {"namespace_prefix": []},
    }

    for headers, expected in ((AFAR, 401), (with_key(key), 200)):
        http = server.http(**headers, accept="application/json, text/event-stream")
        assert {http.post(path, json=body).status_code for path, body in calls.items()} == {
            expected
        }
    chat = openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, default_headers=AFAR)
    assert "chat" in [model.id for model in chat.models.list()]
    with pytest.raises(openai.AuthenticationError, match="createkey"):
        chat.with_options(api_key="unused").models.list()


def test_a_revoked_key_ends_its_streams_and_its_socket(server, client, thread, monkeypatch):
    monkeypatch.setattr("runs.streaming.readers._ACCESS_SECONDS", 0.05)
    headers, path = with_key(create_key("watcher")), f"/threads/{thread}/stream"
    http, url = server.http(**headers), f"ws{server.url[4:]}{path}/events"
    wanted = {"channels": ["values"]}

    with (
        http.stream("GET", path) as classic,
        http.stream("POST", f"{path}/events", json=wanted) as protocol,
        connect(url, additional_headers=headers, proxy=None) as socket,
    ):
        socket.send(json.dumps({"id": 1, "method": "subscription.subscribe", "params": wanted}))
        assert json.loads(socket.recv(60))["type"] == "success"
        ApiKey.objects.filter(name="watcher").revoke()

        for stream in (classic, protocol):
            [(_, event, data)] = server_sent_events(stream.iter_lines())
            assert (event, "createkey" in data["message"]) == ("error", True)
        assert "createkey" in socket.recv(60)
        with pytest.raises(ConnectionClosed, match="4401"):
            socket.recv(60)
    with pytest.raises(InvalidStatus), connect(url, additional_headers=headers, proxy=None):
        pass


def test_runs_and_usage_count_for_the_keys_name(server, client):
    key = create_key("acme")
    afar, here = server.client(**with_key(key)), server.client(**{"x-api-key": key})

    assert [tenant_of(delayed_run(x)) for x in (afar, here, client)] == ["acme", "acme", ""]
    assert tenant_of(afar.runs.wait(None, "calls", input={})) == "acme"
    afar.runs.wait(None, "chat", input=says("Hi"))
    [usage] = client.http.post("/usage/search", json={"tenant": "acme", "group_by": ["tenant"]})
    assert usage["output_tokens"] > 0


def test_a_limit_holds_for_one_name_and_not_for_another(server):
    limited, other = (server.http(**with_key(create_key(x))) for x in ("limited", "other"))
    set_limits("limited", queued_runs=1)
    body = {"assistant_id": "approval", "input": {}, "after_seconds": 3600}

    statuses = [http.post("/runs", json=body).status_code for http in (limited, limited, other)]

    assert statuses == [200, 429, 200]


def test_a_cron_counts_for_the_key_that_last_changed_what_it_runs(server):
    ann, bob = (server.client(**with_key(create_key(x))) for x in ("ann", "bob"))
    cron_id = ann.crons.create("approval", schedule=NEVER, input={})["cron_id"]

    def fired():
        return server.call(fire_now(Cron.objects.get(pk=cron_id))).tenant

    bob.crons.update(cron_id, schedule="1 0 29 2 *")
    assert fired() == "ann"
    bob.crons.update(cron_id, input={"steps": ["bob's"]})
    assert fired() == "bob"


def test_each_name_has_idempotency_keys_of_its_own(server, client):
    callers = [server.client(**with_key(create_key(x))) for x in ("first", "first", "second")]
    same = {"Idempotency-Key": uuid4().hex}

    first, repeat, second, local = (delayed_run(x, headers=same) for x in (*callers, client))

    assert first["run_id"] == repeat["run_id"]
    assert [tenant_of(run) for run in (first, second, local)] == ["first", "second", ""]


def test_only_a_key_of_our_form_costs_a_query(server):
    asked, execute = [], CursorWrapper.execute

    def noting(cursor, sql, *arguments):
        asked.append(sql)
        return execute(cursor, sql, *arguments)

    def lookups(**headers):
        asked.clear()
        server.http(**headers).post("/threads/search")
        return sum(ApiKey._meta.db_table in sql for sql in asked)

    with patch.object(CursorWrapper, "execute", noting):
        assert lookups() == lookups(**{"x-api-key": LANGSMITH_KEY}) == lookups(**AFAR) == 0
        assert lookups(**with_key(UNKNOWN_KEY)) == 1


@pytest.mark.parametrize("order", ["middleware_first", "auth_first"])
def test_a_custom_route_that_opts_in_to_auth_asks_for_the_key(serve, order):
    own = {"app": "./project.py:app", "middleware_order": order}
    server = serve(**project(**own, enable_custom_route_auth=True))

    assert {server.http(**AFAR).post(x).status_code for x in ("/own", "/threads")} == {401}
    assert tenant_of(server.http().post("/own").json()) == ""
    assert tenant_of(server.http(**with_key(create_key("own"))).post("/own").json()) == "own"


def test_other_custom_routes_stay_open(serve):
    http = serve(**project(app="./project.py:app")).http(**AFAR)

    assert [http.post(path).status_code for path in ("/own", "/threads")] == [200, 401]


def test_with_auth_no_key_is_made_and_none_is_consulted(serve):
    auth = Auth()
    auth.authenticate(lambda: None)
    server = serve(**project(), auth=auth)

    with pytest.raises(CommandError, match="not consulted"):
        create_key("late")
    assert not ApiKey.objects.exists()
    earlier = ApiKey.objects.issue("earlier")
    assert server.http(**with_key(earlier)).post("/threads").status_code == 401


def test_a_name_that_a_tenant_cannot_have_is_refused(server):
    for name in ("", " ", " padded", "two\nlines", "\0", "\ud800", "x" * 256):
        with pytest.raises(CommandError, match="printable characters"):
            create_key(name)
