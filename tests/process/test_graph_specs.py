import json

import pytest

from tests.process.support import ask
from tests.support.in_process import InProcess

DECLARED = {"takes_config": {"configurable": {"word": "declared"}}}


@pytest.fixture(scope="module")
def specs(tmp_path_factory):
    variables = {"LANGGRAPH_CONFIG": json.dumps(DECLARED), "OVERRIDDEN": "from the process"}
    with InProcess(tmp_path_factory.mktemp("specs"), "specs", **variables) as deployment:
        yield deployment.start()


@pytest.mark.parametrize(
    ("graph", "said"),
    {
        "compiled": "compiled",
        "described": "compiled",
        "builder": "builder",
        "functional": "functional",
        "own_checkpointer": "own",
        "module": "package",
        "relative_in_package": "package",
        "relative_at_top": "threads",
        "relative_in_odd_folder": "odd",
        "backslashes": "package",
        "dependency": "dependency",
        "takes_nothing": "nothing",
        "takes_config": "hi",
        "unannotated": "hi",
        "takes_runtime": "hi",
        "config_then_runtime": ["hi", "threads.create_run"],
        "runtime_then_config": ["hi", "threads.create_run"],
        "sync_manager": "sync",
        "async_manager": "async",
    }.items(),
)
def test_every_form_of_graph_runs_on_our_saver(specs, graph, said):
    with specs.client() as client:
        thread = client.threads.create()["thread_id"]

        assert client.runs.wait(thread, graph, input={}, context={"word": "hi"})["said"] == said
        assert client.threads.get_state(thread)["values"]["said"] == said
        assert client.assistants.get_graph(graph)["nodes"]


def test_a_factory_is_told_why_it_is_opened_and_is_closed_again(specs):
    with specs.client() as client:
        thread = client.threads.create()["thread_id"]
        client.runs.wait(thread, "async_manager", input={})
        client.threads.update_state(thread, {"said": "edited"})
        client.threads.get_state(thread)
        client.assistants.get_schemas("async_manager")

    purposes = {"threads.create_run", "threads.update", "threads.read", "assistants.read"}
    assert set((specs.folder / "closed.txt").read_text().split()) == purposes


def test_langgraph_config_sets_a_default_assistants_config(specs):
    assert ask(specs, "takes_config")["said"] == "declared"


def test_an_env_object_is_applied_and_the_process_wins(specs):
    expected = {"GREETING": "from the file", "OVERRIDDEN": "from the process", "COUNT": "3"}

    assert ask(specs, "compiled", *expected)["variables"] == expected


def test_the_start_warns_of_what_it_ignores(specs):
    warnings = [line for line in specs.logs().splitlines() if "WARNING" in line]

    assert any("'own_checkpointer' brings its own checkpointer" in line for line in warnings)
    assert any("grapsh is not a key" in line for line in warnings)
    assert any("graphs.described.descriptoin is not a key" in line for line in warnings)
    assert not any("python_version" in line for line in warnings)
