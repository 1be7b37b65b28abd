"""An error that prints a credential is stored, sent and logged without it."""

import logging
from typing import TypedDict

import httpx
import pytest
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph_sdk import Auth
from pydantic import BaseModel

from agentseek.core.db.packing import unpack
from agentseek.core.errors import ConfigError
from runs.crons.firing import fire_now
from runs.crons.models import Cron
from runs.tracing.models import TracePage
from tests.core.auth.test_credentials import MODES, dump_database
from tests.host.support import Member, append, manage, start
from tests.support.in_process import InProcess
from tests.support.services import eventually

# Each credential starts and ends with this, so that a part of one is found too.
MARK = "Zq7Kx9"


def key(name):
    return f"{MARK}/{name.encode().hex() * 9}+={MARK}"


HEADERS = {"authorization": f"Bearer {key('user')}", "x-shop-token": key("header")}
CONTEXT = {"maps_api_key": key("run")}
VARIABLES = {"SHOP_SECRET": key("env"), "SHOP_URL": f"https://ada:{MARK}url{MARK}@shop.example"}
# Pydantic warns of the context, with its value, since a bare `ToolRuntime` says that there is none.
WARNS = """
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

@tool
def look_up(runtime: ToolRuntime):
    "Looks it up."

call = AIMessage("", tool_calls=[{"id": "call", "name": "look_up", "args": {}}])
steps = [("call", lambda state: {"messages": [call]}), ToolNode([look_up])]
graph = StateGraph(MessagesState).add_sequence(steps).add_edge(START, "call")
"""
auth = Auth()


@auth.authenticate
def authenticate(authorization):
    return {"identity": "ann", "github_token": key("field")}


@auth.on.store
async def refuse_the_store(ctx, value):
    raise ValueError(f"Refused {key('user')} and {ctx.user.github_token}")


class State(TypedDict, total=False):
    note: str


class Limits(BaseModel):
    most: int


def refuse(configurable):
    """Raises httpx's error for a URL with every credential, while it handles Pydantic's."""
    given = {
        "run": configurable.get("maps_api_key"),
        "assistant": configurable.get("crm_token"),
        "nested": configurable.get("crm", {}).get("password"),
        "header": configurable.get("x-shop-token"),
        "user": configurable["langgraph_auth_user"]["github_token"],
        "env": VARIABLES["SHOP_SECRET"],
    }
    logging.getLogger("shop").warning("Calling with %s", given)
    transport = httpx.MockTransport(lambda request: httpx.Response(401))
    try:
        Limits(most=given["user"])
    finally:
        with httpx.Client(transport=transport) as http:
            http.get(VARIABLES["SHOP_URL"], params=given).raise_for_status()


def graph_of(node):
    return StateGraph(State).add_node("work", node).add_edge(START, "work").compile()


def calls_a_tool(state, config):
    @tool
    def look_up():
        """Looks it up."""
        refuse(config["configurable"])

    look_up.invoke({"type": "tool_call", "id": "call", "name": "look_up", "args": {}})


def keeps_the_error(state, config):
    return {"note": f"It refused {config['configurable']['maps_api_key']}"}


@pytest.fixture(scope="module")
def server(database, services_for, tmp_path_factory):
    graphs = {
        "fails": graph_of(graph_of(calls_a_tool)),
        "unbuildable": lambda config: refuse(config["configurable"]),
        "keeps": graph_of(keeps_the_error),
    }
    config = {"http": {"configurable_headers": {"includes": ["x-shop-token"]}}}
    variables = VARIABLES | services_for(database)
    folder = tmp_path_factory.mktemp("errors")
    with InProcess(folder, config=config, graphs=graphs, auth=auth, **variables) as served:
        yield served.start()


def assert_cleared(server, caplog, answers):
    spans = [unpack(bytes(page.data)) for page in TracePage.objects.all()]
    places = {
        "answers": repr(answers),
        "database": dump_database() + repr(spans),
        "log": server.logs(),
        # pytest's handler has a formatter of its own, as a host project's has.
        "other handler": "".join(
            logging.Formatter().format(x) for x in caplog.records if not x.name.startswith("http")
        ),
    }
    for place, text in places.items():
        assert "401 Unauthorized" in text or place == "database", place
        at = text.find(MARK)
        assert at == -1, f"in the {place}: {text[max(at - 300, 0) : at + 100]}"


def test_a_failed_run_shows_its_error_and_no_credential(server, caplog):
    client, http = server.client(**HEADERS), server.http(**HEADERS)
    thread_id = client.threads.create()["thread_id"]
    options = {"stream_mode": MODES, "stream_subgraphs": True, "stream_resumable": True}

    seen = list(client.runs.stream(thread_id, "fails", input={}, context=CONTEXT, **options))
    # With no input it goes on from the failed task, whose error the first events repeat.
    seen += client.runs.stream(thread_id, "fails", context=CONTEXT, **options)
    params = {"assistant_id": "fails", "input": {}, "config": {"configurable": CONTEXT}}
    command = {"id": 1, "method": "run.start", "params": params}
    run_id = http.post(f"/threads/{thread_id}/commands", json=command).json()["result"]["run_id"]
    result = http.get(f"/threads/{thread_id}/runs/{run_id}/join").json()
    state = client.threads.get_state(thread_id, subgraphs=True)
    seen += [result, state, client.threads.get(thread_id), client.threads.get_history(thread_id)]

    assert result["__error__"]["error"] == "HTTPStatusError"
    assert "run=[hidden]&" in result["__error__"]["message"]
    assert "run=[hidden]&" in state["tasks"][0]["error"]
    assert "input_value='[hidden]'" in server.logs()
    assert_cleared(server, caplog, seen)


def test_a_factorys_failure_shows_no_credential_of_its_assistant(server, caplog):
    client, http = server.client(**HEADERS), server.http(**HEADERS)
    context = {"crm_token": key("assistant"), "crm": {"password": key("nested")}}
    assistant = client.assistants.create("unbuildable", context=context)
    assistant_id = assistant["assistant_id"]

    thread_id, run = client.threads.create()["thread_id"], {"assistant_id": assistant_id}
    seen = [
        http.get(f"/assistants/{assistant_id}/schemas").text,
        http.post(f"/threads/{thread_id}/runs/wait", json=run | {"input": {}}).text,
    ]
    # These two keep the settings that they were given.
    client.threads.delete(thread_id)
    client.assistants.delete(assistant_id)

    for text in seen:
        assert "assistant=[hidden]&nested=[hidden]&" in text
    assert_cleared(server, caplog, seen)


def test_a_handlers_error_is_logged_without_the_requests_credentials(server, caplog):
    answer = server.http(**HEADERS).post("/store/items/search", json={"namespace_prefix": []})

    assert answer.status_code == 500
    assert "ValueError: Refused [hidden] and [hidden]" in server.logs()
    assert MARK not in caplog.text


def test_a_crons_last_failure_shows_no_credential(server):
    client = server.client(**HEADERS)
    made = client.crons.create("fails", schedule="0 0 29 2 *", input={}, context=CONTEXT)
    cron = Cron.objects.get(pk=made["cron_id"])

    server.call(fire_now(cron))
    eventually(lambda: bool(Cron.objects.get(pk=cron.pk).last_failure))
    failure = Cron.objects.get(pk=cron.pk).last_failure
    client.crons.delete(made["cron_id"])

    assert "run=[hidden]&" in failure.traceback
    assert MARK not in repr(failure)


def test_a_graphs_state_and_output_are_left_as_they_are(server):
    client, expected = server.client(**HEADERS), {"note": f"It refused {key('run')}"}
    thread_id = client.threads.create()["thread_id"]

    parts = list(client.runs.stream(thread_id, "keeps", input={}, context=CONTEXT))
    state = client.threads.get_state(thread_id)
    client.threads.delete(thread_id)

    assert parts[-1].data == state["values"] == expected


@pytest.mark.processes
def test_a_warning_under_uvicorn_shows_no_credential(deploy):
    # A fork would hand its warnings to pytest.
    project = deploy("host", files={"warns.py": WARNS}, forks=False)
    append(project, "mysite/settings.py", 'AGENTSEEK["CONFIG"]["graphs"]["warns"] = "warns:graph"')
    manage(project, "migrate")
    start(project, "uvicorn")

    Member(project, "ann@example.com").sdk.runs.wait(None, "warns", input={}, context=CONTEXT)

    assert "Pydantic serializer warnings" in project.logs()
    assert MARK not in project.logs()


def test_a_graph_that_cannot_be_imported_is_reported_without_a_credential(serve):
    files = {"a.py": "import os\nint(os.environ['SHOP_SECRET'])"}

    with pytest.raises(ConfigError, match=r"base 10: '\[hidden\]'"):
        serve(config={"graphs": {"a": "./a.py:graph"}}, files=files, **VARIABLES)
