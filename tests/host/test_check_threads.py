"""`check --threads`, before a deploy."""

GRAPHS = """
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt


class State(TypedDict, total=False):
    answer: str


def ask(state):
    return {"answer": interrupt("Sure?")}


def parallel(**nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile()


sent = StateGraph(State).add_node("RENAMED", ask)
sent.add_conditional_edges(START, lambda state: [Send("RENAMED", {})])
same = dropped = parallel(ask=ask)
asks = parallel(RENAMED=ask)
stops = parallel(stays=lambda state: None, RENAMED=lambda state: None)
nested = parallel(inner=parallel(RENAMED=ask))
"""
NAMES = ("same", "dropped", "asks", "stops", "nested", "sent")


def test_it_lists_exactly_the_paused_threads_that_the_new_graphs_could_not_resume(deploy):
    graphs = {name: f"./graphs.py:{name}" for name in NAMES}
    project = deploy(config={"graphs": graphs}, files={"graphs.py": GRAPHS}).start()
    client, threads = project.client(), {}
    for name in NAMES:
        threads[name] = client.threads.create()["thread_id"]
        breakpoints = ["RENAMED"] if name == "stops" else None
        client.runs.wait(threads[name], name, input={}, interrupt_before=breakpoints)
    before = project.command("check", "--threads")
    assert (before.returncode, "All 6 paused threads" in before.stdout) == (0, True), before.stdout

    del graphs["dropped"]
    files = {"graphs.py": GRAPHS.replace("RENAMED", "new_name")}
    type(project)(project.folder, config={"graphs": graphs}, files=files)
    after = project.command("check", "--threads")
    said = dict(line.partition(": ")[::2] for line in after.stdout.splitlines())
    reasons = {name: said[thread_id] for name, thread_id in threads.items() if thread_id in said}
    assert (after.returncode, reasons.keys()) == (1, set(NAMES) - {"same"}), after.stdout
    assert "'dropped' is gone" in reasons.pop("dropped")
    assert "inner/RENAMED" in reasons["nested"]
    assert all("RENAMED" in reason for reason in reasons.values())

    plain = project.command("check")
    assert (plain.returncode, "thread" in plain.stdout) == (0, False)
