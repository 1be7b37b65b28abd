"""Forking and retrying, over graphs of many shapes."""

import operator
from typing import Annotated

import pytest
from langgraph import channels
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send
from pydantic import BaseModel
from typing_extensions import TypedDict

from agentseek.console.shared.timeline import read_steps
from tests.console.support import RUNS, THREADS, Site, say, text_of
from tests.support.in_process import InProcess

BROKEN, SETTINGS = set(), {"api_key": "sk-never-shown"}


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    note: str


class Checked(BaseModel):
    log: Annotated[list, operator.add] = []
    note: str = ""


class Chat(MessagesState, total=False):
    note: str


def logging(name):
    return lambda state: {"log": [f"{name} {dict(state).get('note', '')}".strip()]}


def graph_of(edges, state=State, **own):
    """`"a+b>c"` is an edge from both to `c`. A keyword is a node of its own kind."""
    graph, pairs = StateGraph(state), [edge.split(">") for edge in edges.split()]
    for name in sorted({x for pair in pairs for side in pair for x in side.split("+") if x}):
        graph.add_node(name, own.get(name, logging(name)), defer=name == "late")
    for start, end in pairs:
        if end:
            graph.add_edge(start.split("+") if "+" in start else start or START, end)
    return graph


def unless_broken(name, result):
    def function(state):
        if name in BROKEN:
            raise LookupError(f"{name} is broken", SETTINGS)
        return result

    return function


def reply(state):
    return {"messages": [("ai", f"To {state['messages'][-1].text}{state.get('note', '')}")]}


def inner(**own):
    return graph_of(">x x>y", **own).compile()


SHAPES = {
    "line": graph_of(">a a>b"),
    "pydantic": graph_of(">a a>b", Checked),
    "goto": graph_of(">a b>c", a=lambda _: Command(update={"log": ["a"]}, goto="b")),
    "parallel": graph_of(">a >b a>c b>c"),
    "join": graph_of(">a >b b>c a+c>d"),
    "deferred": graph_of(">a >b a>late b>c c>late"),
    "sends": graph_of(">a w>z").add_conditional_edges(
        "a", lambda _: [Send("w", {"note": x}) for x in "12"]
    ),
    "loop": graph_of(">a z>").add_conditional_edges(
        "a", lambda state: "a" if len(state["log"]) < 3 else "z"
    ),
    "subgraph": graph_of(">a a>sub sub>z", sub=inner()),
}
if hasattr(channels, "DeltaChannel"):
    delta = channels.DeltaChannel(lambda log, writes: sum(writes, log))
    Delta = TypedDict("Delta", {"log": Annotated[list, delta], "note": str}, total=False)  # noqa: UP013
    SHAPES["delta"] = graph_of(">a a>b b>c", Delta)

OTHERS = {
    "chat": StateGraph(Chat).add_node(reply).add_edge(START, "reply"),
    "routed": graph_of(">a b>").add_conditional_edges("a", unless_broken("route", "b")),
    "nested": graph_of(">sub", sub=inner(y=unless_broken("y", {}))),
}
OTHERS["routed_inside"] = graph_of(">sub sub>z", sub=OTHERS["routed"].compile())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with InProcess(tmp_path_factory.mktemp("forks"), graphs=SHAPES | OTHERS) as served:
        yield Site(served.start())


def root_steps(thread):
    return [step for step in reversed(read_steps(thread)[0]) if not step.namespace]


def fork(site, thread, step, values):
    form = {"checkpoint": step.id, "values": values}
    notice = text_of(site.request("POST", f"{THREADS}{thread}/do/fork/", data=form))
    return notice, site.settled(thread)["values"]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_a_fork_with_an_empty_edit_ends_as_the_original_did(site, shape):
    thread, _ = site.ran(shape, {"log": ["asked"], "note": ""})
    original, steps = site.api.threads.get(thread)["values"], root_steps(thread)
    history = {
        x["checkpoint_id"]: x["next"] for x in site.api.threads.get_history(thread, limit=99)
    }

    for step in steps:
        assert sorted(step.next) == sorted(set(history[step.id]))
        # The second writes to a channel, and changes nothing either.
        for edit in ("{}", '{"note": ""}'):
            notice, values = fork(site, thread, step, edit)
            assert "Forked from" in notice
            assert values == original, (step.title, edit)
            assert ("so none ran" in notice) == (step is steps[-1])


@pytest.mark.parametrize(
    ("shape", "after", "log"),
    [
        ("line", "Input", ["a new", "b new"]),
        ("goto", "a", ["a", "b new", "c new"]),
        ("sends", "w", ["a old", "w 1", "w 2", "z new"]),
        ("parallel", "a, b", ["a old", "b old", "c new"]),
    ],
)
def test_what_the_timeline_shows_as_next_runs_on_the_edited_state(site, shape, after, log):
    thread, _ = site.ran(shape, {"note": "old"})
    [step] = [x for x in root_steps(thread) if sorted(x.title) == sorted(after)]

    assert fork(site, thread, step, '{"note": "new"}')[1] == {"log": log, "note": "new"}


def test_a_fork_at_the_input_of_a_second_turn_answers_that_turn(site):
    thread, _ = site.ran("chat", say("one"))
    site.ran("chat", say("two"), thread)
    step = [x for x in root_steps(thread) if x.title == "Input"][1]

    messages = fork(site, thread, step, '{"note": "!"}')[1]["messages"]

    assert [x["content"] for x in messages] == ["one", "To one", "two", "To two!"]


def test_a_fork_edits_with_the_graph_that_made_the_step(site):
    thread, _ = site.ran("line", {"note": "old"})
    step = root_steps(thread)[2]
    site.ran("chat", say("one"), thread)

    assert fork(site, thread, step, '{"note": "new"}')[1]["log"] == ["a old", "b new"]


def test_a_fork_keeps_the_credential_behind_a_mask_in_its_update(site):
    thread, _ = site.ran("line", {"note": "go --token one"})

    _, values = fork(site, thread, root_steps(thread)[2], '{"note": "go -v --token [hidden]"}')

    assert values["note"] == "go -v --token one"


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        ('{"nose": "x"}', "The state has no key 'nose'. Its keys are: log, note."),
        ("[1]", "must be a JSON object"),
        ('{"note": 5}', "The update was refused"),
        ('{"note": "[hidden]"}', "Type the real value"),
    ],
)
def test_a_bad_edit_is_refused_and_changes_nothing(site, edit, complaint):
    thread, _ = site.ran("pydantic", {"note": "old"})
    steps = root_steps(thread)

    notice, _ = fork(site, thread, steps[2], edit)

    assert "Nothing was done" in notice
    assert complaint in notice
    assert len(root_steps(thread)) == len(steps)


def failed(site, graph, broken, **options):
    BROKEN.add(broken)
    try:
        return site.ran(graph, {"log": []}, **options)
    finally:
        BROKEN.clear()


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize(("graph", "log"), [("routed", "ab"), ("routed_inside", "abz")])
@pytest.mark.slow
def test_the_rest_of_the_graph_runs_after_its_routing_failed(site, graph, log, durability):
    (by_admin, run), (by_api, _) = (
        failed(site, graph, "route", durability=durability) for _ in "12"
    )

    site.act(RUNS, run, "retry", "retry_run")
    site.ran(graph, None, by_api)

    assert [site.settled(x)["values"]["log"] for x in (by_admin, by_api)] == [list(log)] * 2


def test_a_failure_names_the_node_inside_the_subgraph_and_warns_of_a_retry(site):
    thread, run = failed(site, "nested", "y")

    for page in (site.page(RUNS, run), site.page(THREADS, thread)):
        assert "in sub / y" in (text := text_of(page))
        assert "A retry runs sub / y again from its start" in text
        assert "credentials that the client sent were erased" in text


def test_a_credential_in_an_error_is_on_no_page(site):
    thread, run = failed(site, "nested", "y")
    paths = [
        "",
        RUNS,
        f"{RUNS}{run}/change/",
        *(f"{THREADS}{thread}/{x}/" for x in ("live", "timeline")),
    ]

    for path in paths:
        assert "y is broken" in (text := site.get(path).text), path
        assert "sk-never" not in text, path
