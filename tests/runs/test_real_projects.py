"""What real projects and their clients rely on, beyond the API's own description."""

from datetime import timedelta

import pytest
from django.utils import timezone

from agentseek import Run
from agentseek.core.db.bridge import atomic
from runs.lifecycle.deletion import expire_logs
from tests.support.api import ALL_STEPS, EMPTY, events, finish, refused, unique


def test_a_command_wins_over_the_input_beside_it(client, thread):
    """CopilotKit sends both."""
    client.runs.wait(thread, "refund", input=EMPTY)

    done = client.runs.wait(thread, "refund", input={"log": ["again"]}, command={"resume": "7"})

    assert done == {"log": [7]}


def test_a_factory_is_given_what_langgraphs_own_server_gives(client):
    thread = client.threads.create(metadata={"team": "a", "level": "thread"})["thread_id"]
    context = {"model": "m", "api_key": "hunter2", "prompt": "x" * 300}

    seen = client.runs.wait(
        thread, "observed", input={}, context=context, metadata={"level": "run"}
    )
    seen = seen["factory"]

    assert (seen["tags"], seen["callbacks"], seen["recursion_limit"]) == ([], None, 10011)
    assert seen["has_store"]
    assert seen["configurable"].keys() >= {"__after_seconds__", "__request_start_time_ms__"}
    assert seen["configurable"]["__is_for_execution__"] is True
    assert {"__is_for_execution__", "changed_by_the_factory"}.isdisjoint(seen["node_has"])
    copied = {name: seen["metadata"].get(name) for name in ("team", "level", *context, "user_id")}
    settings = {"model": "m", "api_key": "[hidden]", "prompt": None, "user_id": ""}
    assert copied == {"team": "a", "level": "run", **settings}


def test_a_factory_knows_when_its_graph_is_only_read(client):
    nodes = [node["id"] for node in client.assistants.get_graph("observed")["nodes"]]

    assert nodes == ["__start__", "one", "__end__"]


@pytest.mark.parametrize("context", [{}, {"model": "m"}])
def test_the_servers_own_keys_reach_no_context(client, context):
    config = {"configurable": {"__event_streaming_v2": False, "__is_for_execution__": False}}

    seen = client.runs.wait(None, "probe", input={}, config=config, context=context)["seen"]

    assert (seen["context"] or {}, seen["recursion_limit"]) == (context, 10011)


@pytest.mark.parametrize("asks", [False, True])
def test_wait_and_join_return_an_output_that_is_never_checkpointed(client, thread, asks):
    waited = client.runs.wait(thread, "untracked", input=EMPTY, context={"ask": asks})
    joined = client.runs.join(thread, client.runs.list(thread)[0]["run_id"])

    assert (waited["file"], "__interrupt__" in waited) == ("report.pdf", asks)
    assert joined == waited
    assert client.threads.get(thread)["values"] == {"log": ["written"]}


def test_a_delta_channel_works_with_exit_durability(client, thread):
    for turn in (1, 2):
        output = client.runs.wait(thread, "delta", input={"log": ["in"]}, durability="exit")

        assert output == {"log": ["in", "one", "two"] * turn}
        assert client.threads.get_state(thread)["values"] == output


def test_an_error_names_its_cause_and_not_the_task_group(client, thread):
    failed = client.runs.wait(thread, "grouped", input=EMPTY, raise_error=False)

    expected = {"error": "PermissionError", "message": "The MCP server refused the token."}
    assert failed["__error__"] == client.threads.get(thread)["error"] == expected


def test_the_standard_typed_dict_has_schemas(client):
    schemas = client.assistants.get_schemas("standard")

    for name in ("input_schema", "output_schema", "state_schema"):
        assert schemas[name]["$defs"]["Address"]["properties"]["street"]["type"] == "string"
    assert list(schemas["context_schema"]["properties"]) == ["currency"]


def test_a_batch_obeys_its_threads_and_the_js_sdks_names(client, http, thread):
    new = unique()
    payloads = [
        {"assistant_id": "steps", "input": EMPTY, "thread_id": thread, "interruptBefore": ["two"]},
        {"assistantId": "steps", "input": EMPTY, "threadId": new, "ifNotExists": "create"},
    ]

    first, second = http.post("/runs/batch", json=payloads).raise_for_status().json()

    assert client.runs.join(thread, first["run_id"]) == {"log": ["one"]}
    assert client.runs.join(new, second["run_id"]) == {"log": ALL_STEPS}
    with refused(404, "no thread"):
        client.runs.create_batch([{"assistant_id": "steps", "thread_id": unique()}])


def test_a_cancels_reason_is_recorded_or_refused(client, http, thread):
    run = client.runs.create(thread, "steps", input=EMPTY, after_seconds=600)["run_id"]
    path = f"/threads/{thread}/runs/{run}/cancel"

    for query in ("reason=bored", "reason=taken&action=rollback"):
        assert http.post(f"{path}?{query}").status_code == 422
    http.post(f"{path}?reason=taken").raise_for_status()

    assert client.runs.get(thread, run)["cancel_reason"].startswith("taken:")


def test_patching_the_state_merges_the_threads_metadata(client, http):
    thread = client.threads.create(metadata={"a": 1})["thread_id"]

    http.patch(f"/threads/{thread}/state", json={"metadata": {"b": 2}}).raise_for_status()

    assert client.threads.get(thread)["metadata"] == {"a": 1, "b": 2}


def test_rejoining_an_expired_log_gives_a_gap_and_the_state(client, http, thread):
    run = finish(client, thread, stream_resumable=True)
    with atomic():
        Run.objects.filter(pk=run).update(log_expires_at=timezone.now() - timedelta(seconds=1))
        expire_logs(1000)
    path = f"/threads/{thread}/runs/{run}/stream"

    rejoined = events(http.get(path, headers={"Last-Event-ID": "-1"}))

    expected = [("gap", {"reason": "expired"}), ("values", {"log": ALL_STEPS})]
    assert [(part.event, part.data) for part in rejoined] == expected
    assert http.get(path, headers={"Last-Event-ID": "0"}).status_code == 410
