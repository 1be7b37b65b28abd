import pytest

from runs.models import Run
from tests.support.api import EMPTY, Gate, status_of
from tests.support.in_process import InProcess
from tests.support.services import eventually


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    variables = {"N_WORKERS": 1, "RUN_EVENTS_TTL_SECONDS": 0, "MAX_BODY_BYTES": 1000}
    with InProcess(tmp_path_factory.mktemp("small"), "main", **variables) as deployment:
        yield deployment.start()


@pytest.mark.slow
def test_n_workers_limits_the_runs_at_once(small, tmp_path):
    with small.client() as client:
        first, second = (client.threads.create()["thread_id"] for _ in range(2))
        gate = Gate(tmp_path)
        gate.hold(client, first)
        waiting = client.runs.create(second, "steps", input=EMPTY)["run_id"]

        with small.http() as http:
            eventually(lambda: http.get("/metrics?format=json").json()["queue_age_seconds"] > 1)
        assert status_of(client, second, waiting) == "pending"
        gate.open()
        assert client.runs.join(second, waiting)["log"]


@pytest.mark.slow
def test_a_replay_after_the_events_have_expired_says_so(small):
    with small.client() as client, small.http(**{"Last-Event-ID": "0"}) as http:
        thread = client.threads.create()["thread_id"]
        run = client.runs.create(thread, "steps", input=EMPTY, stream_resumable=True)["run_id"]
        path = f"/threads/{thread}/runs/{run}"

        # Not through the API, since a log is kept for as long as somebody follows its run.
        eventually(Run.objects.filter(pk=run, status="success", log_expires_at=None).exists)

        assert http.get(f"{path}/stream").status_code == 410
        assert "RUN_EVENTS_TTL_SECONDS" in http.get(f"{path}/stream").json()["detail"]
        assert http.get(f"{path}/join").json()["log"]


def test_max_body_bytes_sets_the_size_limit(small):
    with small.http() as http:
        assert http.post("/threads", json={"metadata": {"a": "x" * 1000}}).status_code == 413
