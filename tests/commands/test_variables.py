import pytest

from tests.api.support import EMPTY, Gate, finish, status_of
from tests.support.server import Deployment
from tests.support.services import eventually


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    variables = {"N_WORKERS": 1, "RUN_EVENTS_TTL_SECONDS": 0, "MAX_BODY_BYTES": 1000}
    with Deployment(tmp_path_factory.mktemp("small"), "main", **variables) as deployment:
        yield deployment.start()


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


def test_a_replay_after_the_events_have_expired_says_so(small):
    with small.client() as client, small.http(**{"Last-Event-ID": "0"}) as http:
        thread = client.threads.create()["thread_id"]
        path = f"/threads/{thread}/runs/{finish(client, thread, stream_resumable=True)}"

        eventually(lambda: http.get(f"{path}/stream").status_code, 410)

        assert "RUN_EVENTS_TTL_SECONDS" in http.get(f"{path}/stream").json()["detail"]
        assert http.get(f"{path}/join").json()["log"]


def test_max_body_bytes_sets_the_size_limit(small):
    with small.http() as http:
        assert http.post("/threads", json={"metadata": {"a": "x" * 1000}}).status_code == 413
