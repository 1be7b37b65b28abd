from runs.models import Run
from tests.support.services import eventually


def limited(**limits):
    return {"agentseek": {"limits": limits}}


def start(served, way="wait", durability=None, **more):
    """A parent of tests/projects/children on a thread of its own. Returns the ids of both."""
    client = served.client()
    given = {"way": way, "n": 21, "url": served.url} | more
    thread_id = client.threads.create()["thread_id"]
    run = client.runs.create(thread_id, "parent", input=given, durability=durability)
    return thread_id, run["run_id"]


def result_of(served, ids):
    result = served.client().runs.join(*ids)
    return result.get("result", result)


def executed_children(served):
    """The run's id for each execution of the child's node."""
    journal = served.folder / "children"
    return journal.read_text().split() if journal.exists() else []


def reach(served, gate):
    eventually((served.folder / f"at-{gate}").exists)


def open_gate(served, gate):
    (served.folder / gate).touch()


def running(graph_id):
    return Run.objects.filter(graph_id=graph_id, status="running").count()
