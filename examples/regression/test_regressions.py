import json
from pathlib import Path

import pytest
from openevals import create_trajectory_match_evaluator
from shop import agent

LINES = Path(__file__).with_name("good.jsonl").read_bytes().splitlines()
RUNS = [x for x in map(json.loads, LINES) if x["input"] and x["reply"] and not x["gaps"]]
assert RUNS, "good.jsonl has no whole turn to replay."
same_calls = create_trajectory_match_evaluator(trajectory_match_mode="strict")


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run["run_id"])
def test_the_agent_still_makes_the_same_calls(run):
    chat = run["history"] + run["input"]["messages"]

    result = agent.invoke(run["input"] | {"messages": chat}, context=run["context"])

    made = result["messages"][len(chat) :]
    assert same_calls(outputs=made, reference_outputs=run["messages"])["score"]
