"""The order of a commit's writes, and the stored forms of a run's values."""

from datetime import UTC, datetime

import pytest

from agentseek.core.db.packing import pack
from agentseek.core.db.writer import Operation, Writer
from runs.lifecycle.enqueue import Enqueue
from runs.lifecycle.fence import RunOperation
from runs.lifecycle.scheduling import Scheduler
from runs.models import Run
from runs.storage.order import OPERATIONS
from runs.values import Answers, EarlierAttempt, Failure
from tests.runs.tracing.support import HELLO, ask, graph_of


def kinds_below(kind):
    below = kind.__subclasses__()
    ours = {x for x in below if not x.__module__.startswith("tests") and x.__name__[0] != "_"}
    return ours.union(*map(kinds_below, below))


def test_every_operation_has_its_place_in_a_commit(serve):
    # Serving imports every module that has an operation.
    serve(graphs={"agent": graph_of(ask)})

    # A create has a writer of its own, and `RunOperation` is only a base class.
    assert kinds_below(Operation) == {*OPERATIONS, Enqueue, RunOperation}
    assert Writer.order == OPERATIONS


def test_the_id_of_a_graph_stays_text_in_a_claim(database, services_for, serve):
    name = "it's 100%s \\ %(x)s"
    client = serve(graphs={name: graph_of(ask)}, **services_for(database)).client()

    assert len(client.runs.wait(None, name, input=HELLO)["messages"]) == 2
    assert Scheduler().next_runs(1) == []


MOMENT = datetime(2026, 1, 2, tzinfo=UTC)
ATTEMPT = '"attempt":1,"worker":"w","outcome":"handed over"'
TIMES = '"started_at":"2026-01-02T00:00:00+00:00","ended_at":"2026-01-02T00:00:00+00:00"'
EARLIER = EarlierAttempt(1, "w", "handed over", MOMENT, MOMENT)


@pytest.mark.parametrize(
    ("column", "stored", "value"),
    [
        ("failure", '{"error":"E","message":"m"}', Failure("E", "m")),
        ("failure", '{"error":"E","message":"m","traceback":"t","node":null}', Failure(*"Emt")),
        ("answers", '{"ids":["a"],"head":null}', Answers(["a"], None)),
        ("earlier_attempts", f"[{{{ATTEMPT},{TIMES}}}]", [EARLIER]),
    ],
)
def test_a_value_opens_as_a_release_stored_it(column, stored, value):
    field = Run._meta.get_field(column)

    assert field.from_bytes(pack(stored.encode())) == value
    assert field.from_bytes(field.to_bytes(value)) == value


@pytest.mark.parametrize(
    ("column", "stored"),
    [
        ("left_by", '{"state":"s","nodes":{"n":"h"},"questions":{"t":{"0":["v","c",null]}}}'),
        ("secrets", '{"headers":{"a":"b"},"configurable":{"key":"k"},"trace_context":{"t":"p"}}'),
    ],
)
def test_a_value_is_stored_again_as_a_release_stored_it(column, stored):
    field, packed = Run._meta.get_field(column), pack(stored.encode())

    assert field.to_bytes(field.from_bytes(packed)) == packed
