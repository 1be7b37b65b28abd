"""The manual's examples, run as written but for the port, against what `make dev` serves."""

import re
import shutil
import sys

import pytest

from tests.manual.pages import ROOT, code_in, section, text_of
from tests.support.server import Deployment
from tests.support.services import program

pytestmark = [pytest.mark.processes, pytest.mark.xdist_group("examples")]


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    """The repository's own project, copied so as to leave a developer's data and `.env` alone."""
    folder, graphs = tmp_path_factory.mktemp("demos"), "agentseek/scaffold/graphs"
    shutil.copy(ROOT / "langgraph.json", folder)
    shutil.copytree(ROOT / graphs, folder / graphs)
    with Deployment(folder) as project:
        project.serve(command="dev")
        yield project


def output_of(project, interpreter, code):
    assert "127.0.0.1:2024" in code
    process = project.spawn([*interpreter, "-c", code.replace(":2024", f":{project.port}")])
    assert process.popen.wait(120) == 0, process.log()
    return process.log()


def python_output(project, page):
    [code] = code_in(text_of(page), "python")
    return output_of(project, [sys.executable], code)


def test_the_readmes_first_example_streams_five_steps(demos):
    first, *steps = python_output(demos, "README.md").splitlines()

    assert first.startswith("metadata {'run_id': ")
    assert steps == [f"updates {{'step{n}': {{'steps': ['step{n} done']}}}}" for n in range(1, 6)]


def test_the_readmes_curl_walk_through_shows_each_event_once(demos):
    for name in ("curl", "jq"):
        program(name, f"apt-get install {name}")
    [code] = code_in(section("README.md", "Disconnect, and resume"), "sh")

    shown = output_of(demos, ["sh", "-e"], code)

    assert re.findall(r"^id: (.*)", shown, re.MULTILINE) == list("012345")
    assert re.findall(r"step(\d) done", shown) == list("12345")


def test_getting_started_pauses_and_answers(demos):
    assert python_output(demos, "docs/getting-started.md").splitlines() == [
        "{'question': 'Do you approve?'}",
        "{'steps': ['approved:yes', 'finished']}",
    ]


def test_time_travel_gives_an_old_question_another_answer(demos):
    client = demos.client()
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "approval", input={"steps": []})
    client.runs.wait(thread, "approval", command={"resume": "yes"})
    [code] = code_in(section("docs/guarantees.md", "Time travel"), "python")

    exec(code, {"client": client, "thread_id": thread})

    assert client.threads.get(thread)["values"]["steps"][0] == "approved:no"


def test_the_streaming_page_prints_the_whole_reply(demos):
    printed = python_output(demos, "docs/streaming.md")

    [thread] = demos.client().threads.search(metadata={"graph_id": "chat"})
    assert printed == thread["values"]["messages"][-1]["content"]


def test_each_operation_on_the_support_page_is_served(demos):
    def shape(path):
        return re.sub(r"\{.*?\}", "{}", path)

    with demos.http() as http:
        paths = http.get("/openapi.json").json()["paths"]
    served = {(shape(path), method.upper()) for path in paths for method in paths[path]}
    rows = re.findall(r"^\| (`/.*) \| (.*) \|$", text_of("docs/support.md"), re.MULTILINE)
    listed = {
        (shape(path), method)
        for some, methods in rows
        for path in re.findall("`(.*?)`", some)
        for method in methods.split(", ")
    }

    assert len(listed) > 60
    assert listed - served == set()
