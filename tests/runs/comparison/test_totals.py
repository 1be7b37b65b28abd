"""What is counted for a version."""

from datetime import timedelta
from uuid import UUID

import pytest
from langgraph.types import interrupt

from agentseek.core import clock
from agentseek.core.db.bridge import atomic, bridge
from runs.comparison import totals
from runs.comparison.groups import Group, count_score
from runs.comparison.models import VersionTotal
from runs.models import Run
from runs.waits.models import Wait
from tests.console.support import say
from tests.runs.comparison.support import desk
from tests.runs.tracing.support import graph_of
from tests.support.api import finish
from tests.support.in_process import InProcess
from tests.support.services import eventually


def asks(state):
    if interrupt("May I?") is False and state["messages"][-1].text == "Now fail":
        raise RuntimeError("It has failed.")


@pytest.fixture(scope="module")
def server(database, services_for, tmp_path_factory):
    config = {"agentseek": {"approvals": {"timeout_minutes": 60}}}
    graphs, variables = {"desk": desk, "asks": graph_of(asks)}, services_for(database)
    folder = tmp_path_factory.mktemp("totals")
    with InProcess(folder, None, config, graphs=graphs, **variables) as served:
        yield served.start()


@pytest.fixture
def assistant(client):
    return client.assistants.create("desk", context={"prompt": "Be kind."})["assistant_id"]


def counted(assistant, version=1, score_key="", dimension="assistant_version", period="all"):
    """By measure, the count of the values and their sum."""
    bridge().call(totals.add_up_before_reading)
    found = totals.Totals(UUID(assistant), dimension, [period])
    samples = found.samples([str(version)], [score_key])[str(version), score_key]
    return {name: (x.count, round(x.total, 9)) for name, x in samples.items()}


def started(client, thread, assistant, text):
    run = client.runs.create(thread, assistant, input=say(text))["run_id"]
    eventually(lambda: client.runs.get(thread, run)["status"] == "running")
    return run


def test_every_ending_is_counted_and_outlives_its_run(client, thread, assistant):
    client.runs.wait(None, assistant, input=say("Hello"))
    client.runs.wait(thread, assistant, input=say("Hello"))
    client.runs.wait(thread, assistant, input=say("Now fail"), raise_error=False)
    client.runs.cancel(thread, started(client, thread, assistant, "Now hang"), wait=True)
    code = Run.objects.filter(thread=thread).earliest("created_at").graph_version
    client.threads.delete(thread)

    found = counted(assistant)
    assert (found["failure"], found["stop"], found["time"][0]) == ((4, 1), (4, 1), 2)
    assert found["cost"][1] == 0.000054
    assert counted(assistant, code, dimension="graph_version") == found
    assert counted(assistant, period=clock.now().date().isoformat()) == found

    client.assistants.delete(assistant)
    assert not VersionTotal.objects.filter(assistant=assistant).exists()


def test_a_rollouts_period_has_only_the_runs_that_it_drew(client, http, thread, assistant):
    def run(**fields):
        body = {"assistant_id": assistant, "input": say("Hello"), **fields}
        http.post(f"/threads/{thread}/runs/wait", json=body).raise_for_status()

    def in_rollout(number):
        period = totals.rollout_period(number)
        return sum(counted(assistant, x, period=period).get("stop", [0])[0] for x in (1, 2))

    run()
    http.patch(f"/assistants/{assistant}", json={"name": "Second", "set_latest": False})
    for percent in (20, 20, 60, 100, 0, 60):
        http.post(f"/assistants/{assistant}/rollout", json={"version": 2, "percent": percent})
        run()
    run(assistant_version=2)

    assert [in_rollout(number) for number in (1, 2, 3, 4)] == [2, 1, 1, 0]


def test_a_rejection_counts_for_the_version_that_asked(client, thread, assistant):
    client.runs.wait(thread, assistant, input=say("A refund"))
    client.assistants.update(assistant, name="Second")
    decisions = [{"type": "approve"}, {"type": "reject"}]
    client.runs.wait(thread, assistant, command={"resume": {"decisions": decisions}})

    assert counted(assistant)["rejection"] == (2, 1)
    assert "rejection" not in counted(assistant, 2)
    runs = Run.objects.filter(thread=thread).order_by("created_at")
    assert [run.rejections for run in runs] == [1, None]


def test_the_usual_shapes_of_an_approval_are_counted_and_other_answers_are_not(client, thread):
    assistant = client.assistants.create("asks")["assistant_id"]
    answers = [True, False, [{"type": "ignore"}], {"type": "edit"}]
    for answer in (*answers, "Blue", 0, {"type": ["reject"]}, {"decisions": 3}):
        [asked] = client.runs.wait(thread, assistant, input=say("Hi"))["__interrupt__"]
        client.runs.wait(thread, assistant, command={"resume": {asked["id"]: answer}})

    assert counted(assistant)["rejection"] == (4, 2)


def test_an_answer_that_is_sent_again_counts_once(client, thread):
    assistant = client.assistants.create("asks")["assistant_id"]
    client.runs.wait(thread, assistant, input=say("Now fail"))
    for _ in range(2):
        client.runs.wait(thread, assistant, command={"resume": False}, raise_error=False)

    found = counted(assistant)
    assert (found["failure"], found["rejection"]) == ((3, 2), (1, 1))


def test_an_approval_that_lapses_is_no_rejection(client, thread, assistant):
    client.runs.wait(thread, assistant, input=say("A refund"))
    Wait.objects.filter(thread=thread).update(due_at=clock.now(), check_at=clock.now())
    eventually(lambda: Run.objects.filter(thread=thread, status="success").count() == 2)

    found = counted(assistant)
    assert found["stop"] == (2, 0)
    assert "rejection" not in found


def test_a_score_is_replaced_and_one_given_mid_run_finds_its_code(client, thread, assistant):
    run = Run.objects.get(pk=started(client, thread, assistant, "Now hang"))
    count_score(run, "stars", None, 2)
    assert counted(assistant, score_key="stars") == {}
    client.runs.cancel(thread, str(run.pk), wait=True)
    run.refresh_from_db()
    count_score(run, "stars", 2, 5)
    count_score(Group.of(run), "stars", None, 4)

    assert counted(assistant, score_key="stars") == {"score": (2, 9)}
    assert counted(assistant, run.graph_version, "stars", "graph_version") == {"score": (2, 9)}


def test_a_user_counts_once_for_a_run_and_a_thumb_is_within_bounds(client, http, thread, assistant):
    path = f"/threads/{thread}/runs/{finish(client, thread, assistant, input=say('Hi'))}/feedback"
    for message, score in enumerate((100, 7, -1, 100)):
        http.post(path, json={"key": "thumbs", "score": score, "message_id": str(message)})
    assert counted(assistant, score_key="thumbs") == {"score": (1, 0)}

    http.delete(path, params={"key": "thumbs", "message_id": "2"}).raise_for_status()
    assert counted(assistant, score_key="thumbs") == {"score": (1, 1)}


def test_no_score_counts_of_a_rolled_back_run_or_of_an_earlier_assistant(client, thread, assistant):
    run = Run.objects.get(pk=started(client, thread, assistant, "Now hang"))
    count_score(run, "stars", None, 2)
    client.runs.cancel(thread, str(run.pk), wait=True, action="rollback")
    run.created_at -= timedelta(hours=1)
    count_score(Group.of(run), "stars", 1, 5)

    assert counted(assistant, score_key="stars") == {}


def test_old_days_are_purged_and_the_other_totals_stay(client, assistant):
    client.runs.wait(None, assistant, input=say("Hello"))
    before, own = counted(assistant), VersionTotal.objects.filter(assistant=assistant)
    oldest = totals.first_day(totals.DAYS_KEPT)
    with atomic():
        days = own.exclude(period=totals.ALL_TIME)
        days.filter(dimension="graph_version").update(period=str(oldest - timedelta(days=1)))
        days.filter(dimension="assistant_version").update(period=str(oldest))
        assert totals.purge(10) == 1
    assert (own.count(), counted(assistant)) == (3, before)
