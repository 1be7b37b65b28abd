import pytest

from agentseek import start_run
from agentseek.core.compat.sdk import PRIORITY
from runs.models import Run
from tests.runs.tracing.support import HELLO, finished_run, usage
from tests.support.api import refused
from tests.support.services import eventually

pytestmark = pytest.mark.skipif(not PRIORITY.is_installed, reason="the SDK has no Priority")

HANDLER = """
from langgraph_sdk import Priority

priority = Priority()

@priority.assign
async def assign(ctx):
    assert (ctx.graph_id, ctx.assistant_metadata["created_by"]) and ctx.cron_id is None
    return (ctx.thread_metadata | ctx.run_metadata)["give"]
"""


@pytest.fixture
def alice(site):
    config = {"priority": {"path": "./priority.py:priority"}}
    served = site(config, {"priority.py": HANDLER}, {"N_WORKERS": 1})
    return served.client(authorization="alice")


def test_a_better_priority_goes_first_and_stays_with_its_thread(alice, released):
    def create(graph, priority, thread=None):
        given = {"give": {"priority": priority}}
        return alice.runs.create(thread, graph, input=HELLO, on_completion="keep", metadata=given)

    create("held", 0)
    eventually(Run.objects.filter(status="running").count, 1)
    runs = [create("quick", priority) for priority in (5, 0, -5, 2)]
    released.add("all")
    eventually(Run.objects.filter(status="success").count, 5)

    order = Run.objects.filter(graph_id="quick").order_by("started_at")
    assert [run.priority for run in order] == [-5, 0, 2, 5]
    again = create("quick", 3, runs[2]["thread_id"])
    thread = alice.threads.get(again["thread_id"])
    assert (thread["run_priority"], thread["fairness_group"]) == (-5, "default")
    assert Run.objects.filter(pk=again["run_id"], priority=-5, tenant="alice").exists()


def test_a_fairness_group_is_the_tenant(alice):
    given = {"give": {"fairness_group": "acme"}}

    finished_run(alice, "unpriced", metadata=given)
    from_python = start_run("quick", HELLO, metadata=given)

    assert [row["tenant"] for row in usage(alice, group_by=["tenant"])] == ["acme"]
    assert from_python.tenant == "acme"


@pytest.mark.parametrize(
    ("metadata", "saying"),
    [
        ({}, "failed with KeyError"),
        ({"give": {"priority": 6}}, "priority: Input should be less than or equal to 5"),
        ({"give": {"priority": True}}, "priority: Input should be a valid integer"),
        ({"give": {"fairness_group": "x" * 257}}, "fairness_group: String should have at most"),
        ({"give": "high"}, "returned no PrioritySettings"),
    ],
)
def test_a_handler_that_fails_or_returns_nonsense_refuses_the_run(alice, metadata, saying):
    with refused(500, saying):
        alice.runs.create(None, "quick", input=HELLO, metadata=metadata)

    assert alice.threads.count() == 0
