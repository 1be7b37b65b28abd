"""A parent that waits lends its slot, and its place under the cap."""

import asyncio
import json
import time
from functools import partial
from itertools import pairwise
from threading import Event
from unittest.mock import Mock
from uuid import UUID

import pytest
from langgraph_sdk import get_client

from agentseek import set_limits
from runs.family import MAX_DEPTH
from runs.lifecycle.scheduling import Choice
from runs.models import Run
from runs.worker import lending
from runs.worker.slots import Slots
from tests.runs.children.support import (
    executed_children,
    limited,
    open_gate,
    reach,
    result_of,
    running,
    start,
)
from tests.runs.tracing.support import HELLO, graph_of
from tests.support.services import eventually

WAYS = "wait stream join join_stream poll batch several remote by_url sync start_run".split()  # noqa: SIM905


def test_parents_in_every_slot_get_their_children_however_they_wait(serve, mode, services_for):
    served = serve("children", config=limited(concurrent_runs=2), N_WORKERS=2, **services_for(mode))

    parents = {way: start(served, way) for way in WAYS}

    assert {way: result_of(served, ids) for way, ids in parents.items()} == dict.fromkeys(WAYS, 42)
    children = Run.objects.filter(graph_id="child")
    assert {str(x.parent_run_id) for x in children} == {run for _, run in parents.values()}
    child = children.get(parent_run=parents["join"][1])
    shown = served.client().runs.get(str(child.thread_id), str(child.pk))
    assert shown["parent_run_id"] == parents["join"][1]
    assert served.client().runs.get(*parents["join"])["parent_run_id"] is None


@pytest.mark.parametrize("limit", ["slots", "cap"])
def test_a_loan_starts_one_child_and_no_new_parent(serve, database, services_for, limit):
    options = {"N_WORKERS": 2} if limit == "slots" else {"config": limited(concurrent_runs=2)}
    served = serve("children", **options, **services_for(database))
    given = {"way": "several", "n": 1, "gate": "go"}
    served.client().runs.create_batch([{"assistant_id": "parent", "input": given}] * 6)

    eventually(lambda: (Run.objects.filter(graph_id="child").count(), running("child")), (6, 2))
    assert running("parent") == 2
    open_gate(served, "go")

    eventually(lambda: Run.objects.filter(status="success").count(), 6 + 18)


def test_a_child_that_had_room_of_its_own_gives_that_back(serve, database, services_for):
    config = limited(concurrent_runs=2)
    served = serve("children", config=config, N_WORKERS=2, **services_for(database))
    first = start(served, gate="go")
    reach(served, "go")

    assert result_of(served, start(served)) == 42

    open_gate(served, "go")
    assert result_of(served, first) == 42


@pytest.mark.parametrize(("limit", "database"), [("slots", "sqlite"), ("cap", "postgres")])
def test_nobody_lends_while_a_parent_that_gave_up_works(serve, services_for, limit, database):
    gives_up, goes_on, calls = Event(), Event(), Event()

    async def until(event):
        while not event.is_set():
            await asyncio.sleep(0.01)

    async def top(state):
        child = await get_client().runs.create(None, "middle", input=HELLO)
        join = partial(get_client().runs.join, child["thread_id"], child["run_id"])
        first_wait = asyncio.create_task(join())
        await until(gives_up)
        first_wait.cancel()
        await until(goes_on)
        await join()

    async def middle(state):
        await until(calls)
        await get_client().runs.wait(None, "leaf", input=HELLO)

    async def leaf(state):
        assert goes_on.is_set()

    def is_waiting(graph_id):
        return Run.objects.filter(graph_id=graph_id).exclude(lent_to=None).exists()

    options = {"N_WORKERS": 1} if limit == "slots" else {"config": limited(concurrent_runs=1)}
    graphs = {node.__name__: graph_of(node) for node in (top, middle, leaf)}
    client = serve(graphs=graphs, **options, **services_for(database)).client()
    client.runs.create(None, "top", input=HELLO)
    eventually(lambda: running("middle"), 1)

    gives_up.set()
    eventually(lambda: is_waiting("top"), False)
    calls.set()
    eventually(lambda: is_waiting("middle"))
    # Time for a loan to start the leaf, which must not happen.
    time.sleep(0.3)
    goes_on.set()

    eventually(lambda: Run.objects.filter(status="success").count(), 3)


@pytest.mark.parametrize(
    ("reads", "now", "is_waiting"),
    [([0, 0.1], 0.1, False), ([0, 10, 10.1], 25, True), ([0, 10, 10.1], 35, False)],
)
def test_a_run_polls_from_its_second_glance_until_the_next_is_overdue(
    monkeypatch, reads, now, is_waiting
):
    monkeypatch.setattr(lending, "time", Mock(monotonic=iter([*reads, now]).__next__))
    monkeypatch.setattr(lending, "options", lambda: Mock(tick_seconds=1))
    lender = lending.Lender(None, None)
    lender.close()

    for _ in reads:
        lender.note_read(UUID(int=1))

    assert bool(lender._awaited()) == is_waiting


def test_awaited_children_go_before_new_parents(serve):
    served = serve("children")
    set_limits("", concurrent_runs=1)
    first = start(served, "several", gate="go")
    later = start(served)
    awaited = Run.objects.filter(parent_run=first[1], is_awaited=True)
    eventually(lambda: (awaited.count(), running("child")), (3, 1))

    set_limits("", concurrent_runs=3)

    eventually(lambda: running("child"), 3)
    assert Run.objects.get(pk=later[1]).status == "pending"
    open_gate(served, "go")


def test_a_child_gets_the_place_on_the_only_worker_that_has_its_graph(deploy, services_for):
    config = limited(concurrent_runs=1)
    served = deploy("children", config=config, LEASE_SECONDS=4, **services_for("cluster"))
    served.serve()
    for graph in ("parent", "child"):
        file = served.folder / f"{graph}.json"
        file.write_text(json.dumps({"graphs": {graph: f"./graphs.py:{graph}"}, **config}))
        served.worker(AGENTSEEK_CONFIG=file).wait_for(f"is ready for {graph},")

    assert result_of(served, start(served, "by_url")) == 42
    assert len(executed_children(served)) == 1


def test_a_slot_serves_one_line_of_runs_of_a_bounded_length():
    slots, runs = Slots(1), [UUID(int=number) for number in range(MAX_DEPTH + 2)]
    slots.take([Choice(runs[0], None)])

    lent = []
    for lender, borrower in pairwise(runs):
        slots.waiting.add(lender)
        lent.append(slots.lend(lender, borrower))

    assert (lent, slots.free) == ([True] * MAX_DEPTH + [False], 0)
    # The working run that a lender leaves behind keeps the slot from the run above it.
    slots.waiting.remove(runs[-2])
    slots.release(runs[1])
    assert not slots.lend(runs[0], runs[-1])
    for run_id in (runs[0], *runs[2:-1]):
        assert slots.free == 0
        slots.release(run_id)
    assert (slots.free, slots.loans) == (1, {})


def test_a_suspect_shares_a_group_with_its_parent_and_with_no_other():
    slots, (parent, child, other, second) = Slots(9), [UUID(int=number) for number in range(4)]
    slots.polled([(Choice(parent, ""), 1)])
    slots.take_suspects()
    slots.take([Choice(other, None)])

    assert not slots.lend(other, second, group_size=1)
    assert slots.lend(parent, child, group_size=1)
