"""A request that is sent again with its `Idempotency-Key` gets the run of its first copy."""

from datetime import timedelta

import pytest
from django.utils import timezone
from langgraph.graph import StateGraph
from langgraph_sdk import Auth

import agentseek
from agentseek.core.db.bridge import atomic
from runs.idempotency.keys import expire_keys
from runs.idempotency.models import UsedKey
from runs.models import Run
from tests.support.api import ALL_STEPS, EMPTY, race, refused, unique
from tests.support.features import needs

STEPS = {"assistant_id": "steps", "input": EMPTY}


def keyed(key=None):
    return {"Idempotency-Key": key or unique()}


def test_ten_requests_at_once_make_one_run_though_the_thread_rejects_a_second(client, thread, gate):
    options = {"context": gate.context, "multitask_strategy": "reject", "headers": keyed()}

    runs = race(10, lambda _: client.runs.create(thread, **STEPS, **options))

    assert {run["run_id"] for run in runs} == {run["run_id"] for run in client.runs.list(thread)}
    assert len(client.runs.list(thread)) == 1


def test_a_repeat_waits_for_the_same_run_or_replays_it(client):
    headers, before = keyed(), Run.objects.count()
    results = race(3, lambda _: client.runs.wait(None, **STEPS, headers=headers))
    results.append(client.runs.wait(None, **STEPS, headers=headers))
    assert results == [{"log": ALL_STEPS}] * 4

    headers = keyed()
    streams = race(3, lambda _: list(client.runs.stream(None, **STEPS, headers=headers)))
    assert streams == [list(client.runs.stream(None, **STEPS, headers=headers))] * 3
    assert streams[0][-1].data == {"log": ALL_STEPS}
    assert Run.objects.count() == before + 2


def test_a_key_is_for_one_request_quoted_or_bare(client, http, thread):
    key = unique()
    run = client.runs.create(thread, **STEPS, headers=keyed(key))

    assert client.runs.create(thread, **STEPS, headers=keyed(f'"{key}"'))["run_id"] == run["run_id"]
    with refused(422, "another request"):
        client.runs.create(thread, "steps", input={"log": ["other"]}, headers=keyed(key))
    with refused(422, "another request"):
        client.runs.create(client.threads.create()["thread_id"], **STEPS, headers=keyed(key))
    assert http.post("/runs/batch", json=[STEPS], headers=keyed(key)).status_code == 422
    for bad in ("k" * 256, '""'):
        with refused(422, "1 to 255"):
            client.runs.create(thread, **STEPS, headers=keyed(bad))


def test_a_refused_request_leaves_its_key_free(client):
    thread, headers = unique(), keyed()
    with refused(404):
        client.runs.wait(thread, **STEPS, headers=headers)
    client.threads.create(thread_id=thread)

    assert client.runs.wait(thread, **STEPS, headers=headers) == {"log": ALL_STEPS}


def test_once_the_result_is_gone_a_repeat_runs_nothing_until_the_key_expires(client, thread):
    headers = keyed()
    list(client.runs.stream(thread, **STEPS, headers=headers))
    run = Run.objects.get(thread_id=thread)
    Run.objects.filter(pk=run.pk).update(log_expires_at=None)
    with refused(410, "expired"):
        list(client.runs.stream(thread, **STEPS, headers=headers))
    client.runs.delete(thread, str(run.pk))
    with refused(410, "no longer kept"):
        list(client.runs.stream(thread, **STEPS, headers=headers))
    assert not client.runs.list(thread)

    with atomic():
        UsedKey.objects.filter(run_id=run.pk).update(
            created_at=timezone.now() - timedelta(hours=25)
        )
        assert expire_keys(100) == 1
    assert list(client.runs.stream(thread, **STEPS, headers=headers))[-1].data["log"] == ALL_STEPS


def test_every_other_way_to_make_a_run_obeys_the_key(http, thread):
    call = {"jsonrpc": "2.0", "id": 1}
    message = {"role": "user", "messageId": "m", "parts": [{"kind": "data", "data": EMPTY}]}
    for path, body, count in [
        ("/runs/batch", [STEPS, STEPS], 2),
        (
            "/mcp",
            call | {"method": "tools/call", "params": {"name": "steps", "arguments": EMPTY}},
            1,
        ),
        ("/a2a/steps", call | {"method": "message/send", "params": {"message": message}}, 1),
    ]:
        headers, before = keyed(), Run.objects.count()
        replies = [http.post(path, json=body, headers=headers) for _ in range(2)]
        assert [reply.status_code for reply in replies] == [200, 200]
        assert '"error":{' not in replies[1].text
        assert Run.objects.count() == before + count


@needs("langgraph.stream:")
def test_a_repeated_command_gets_the_same_reply(http, thread):
    command, headers = {"id": 1, "method": "run.start", "params": STEPS}, keyed()
    path = f"/threads/{thread}/commands"
    first, second = (http.post(path, json=command, headers=headers).json() for _ in range(2))

    assert first["type"] == "success"
    assert first == second


def test_start_run_takes_a_key(server):
    key = unique()
    run = agentseek.start_run("steps", EMPTY, idempotency_key=key)

    assert agentseek.start_run("steps", EMPTY, idempotency_key=key) == run
    with pytest.raises(agentseek.Invalid, match="another request"):
        agentseek.start_run("steps", {"log": ["other"]}, idempotency_key=key)


def test_keys_belong_to_their_user_and_a_repeat_is_not_charged_again(serve):
    auth, credit = Auth(), {"ann": 1, "bob": 1}

    @auth.authenticate
    async def authenticate(headers):
        return headers[b"x-user"].decode()

    @auth.on.threads
    async def own(ctx, value):
        name = ctx.user.identity
        if ctx.action == "create_run":
            assert credit[name], "No credit is left."
            credit[name] -= 1
        value.setdefault("metadata", {})["owner"] = name
        return {"owner": name}

    graph = StateGraph(dict).add_node("echo", lambda state: state).set_entry_point("echo").compile()
    client, key = serve(graphs={"echo": graph}, auth=auth).client(), keyed()

    def start(user):
        headers = key | {"x-user": user}
        return client.runs.create(None, "echo", input={}, on_completion="keep", headers=headers)

    ann, bob = start("ann"), start("bob")
    assert start("ann")["run_id"] == ann["run_id"] != bob["run_id"]

    agentseek.Thread.objects.filter(pk=ann["thread_id"]).update(metadata={"owner": "bob"})
    with refused(403, "No credit"):
        start("ann")
