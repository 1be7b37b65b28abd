"""A retry applies nothing twice and passes no breakpoint, wherever the crash came."""

import json

import pytest

from tests.support.server import PROJECTS

# The thread's log after the run that crashes, and after each later one.
LOGS = {
    "first input": ["in a b c"],
    "second input": ["in a b c in a b c"],
    "answer": ["in q1=yes", "in q1=yes q2=no end"],
    "answer by id": ["in q1=yes", "in q1=yes q2=no end"],
    "answer with update": ["in up q1=yes", "in up q1=yes q2=no end"],
    "node that asks twice": ["in", "in", "in q1=yes q2=no end"],
    "node that asks twice, by id": ["in", "in q1=yes q2=no end"],
    "one of parallel answers": ["in q1=yes middle", "in q1=yes middle q2=no"],
    "update and goto": ["in a b c up b c"],
    "answer in a subgraph": [
        "in before",
        "in before",
        "in before in before q1=yes between q2=no after",
    ],
    "answer in a subgraph, by id": ["in before", "in before in before q1=yes between q2=no after"],
    "breakpoint before": ["in a", "in a b c"],
    "breakpoint after": ["in a", "in a b c"],
    "from one breakpoint to the next": ["in a"],
    "breakpoint in a subgraph": ["in", "in in x y after"],
    "time travel": ["in a b c"],
    "delta channel input": ["in a q1=yes c in a", "in a q1=yes c in a q1=no c"],
    "delta channel answer": ["in a q1=yes c", "in a q1=yes c in a"],
    "functional": ["", "in q1=yes q2=no"],
    "saving on exit": ["in q1=yes", "in q1=yes q2=no end"],
}


@pytest.mark.slow
def test_a_crash_after_any_single_write_changes_no_outcome(deploy, mode, services_for):
    database = {name: x for name, x in services_for(mode).items() if name == "DATABASE_URL"}
    graphs = json.loads((PROJECTS / "faults/langgraph.json").read_text())["graphs"]
    config = {"graphs": graphs | {"delta": "./retried_delta.py:delta"}}
    project = deploy("faults", config, LOG_LEVEL="ERROR", PYTHONPATH=".", **database)

    printed = project.shell("import crash_everywhere; crash_everywhere.main()")

    report = json.loads(printed.splitlines()[-1])
    logs = {name: [" ".join(log or ()) for log in found["logs"]] for name, found in report.items()}
    assert logs == LOGS
    assert {name: found["wrong"] for name, found in report.items() if found["wrong"]} == {}
    assert all(found["crashes"] >= 3 for found in report.values())
