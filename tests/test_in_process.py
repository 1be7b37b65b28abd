"""The in-process server itself. The first test is the pattern for one with a graph of its own."""

import subprocess
import sys
from typing import TypedDict

import httpx
import pytest
from langgraph.graph import StateGraph
from langgraph_sdk import Auth

from agentseek import Run
from tests.support.in_process import InProcess


class Count(TypedDict):
    n: int


def double(state):
    return {"n": state["n"] * 2}


doubling = StateGraph(Count).add_node(double).set_entry_point("double").compile()


def test_a_test_serves_its_own_graph_and_reads_the_database(serve):
    client = serve(graphs={"doubling": doubling}).client()

    assert client.runs.wait(None, "doubling", input={"n": 21}) == {"n": 42}
    assert Run.objects.get().status == "success"


@pytest.mark.slow
def test_a_second_project_has_nothing_of_the_first_which_then_comes_back(serve, tmp_path):
    auth = Auth()
    auth.authenticate(lambda authorization: authorization)
    first = serve(graphs={"doubling": doubling}, auth=auth)
    client = first.client(authorization="ann")
    thread = client.threads.create()["thread_id"]

    with InProcess(tmp_path / "second", "manual") as second:
        other = second.start().client()
        assert other.threads.count() == 0
        assert {x["graph_id"] for x in other.assistants.search()} == {"counter", "approval"}
        with pytest.raises(httpx.ConnectError):
            first.http().get("/ok")

    assert first.http().post("/threads").status_code == 401
    assert client.runs.wait(thread, "doubling", input={"n": 1}) == {"n": 2}


@pytest.mark.processes
def test_quick_runs_no_test_that_starts_a_process(tmp_path):
    (tmp_path / "test_kinds.py").write_text(
        "import subprocess\n"
        "def test_plain(): pass\n"
        "def test_known(deploy): pass\n"
        "def test_unmarked(): subprocess.run(['true'])\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.kinds", "--quick"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed, 1 skipped, 1 deselected" in done.stdout
