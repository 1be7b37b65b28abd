import pytest

from agentseek.core.errors import ConfigError
from agentseek.core.options import options

OBEYED = {"agentseek": {"licensed_variables": True}}


def test_without_the_key_they_are_named_and_ignored(serve):
    server = serve("manual", DATABASE_URI="postgres://:hunter2@127.0.0.1:1/x", MOUNT_PREFIX="/a")

    assert server.client().threads.count() == 0
    assert "ignored: DATABASE_URI, MOUNT_PREFIX" in server.logs()
    assert '"agentseek": {"licensed_variables": true}' in server.logs()
    assert "hunter2" not in server.logs()


def test_with_the_key_they_are_obeyed_and_ours_win(serve):
    variables = {"DATABASE_URI": "sqlite:///plain.db", "POSTGRES_URI_CUSTOM": "sqlite:///custom.db"}
    variables |= {"N_JOBS_PER_WORKER": 7, "BG_JOB_TIMEOUT_SECS": 8, "BG_JOB_MAX_RETRIES": 5}
    variables |= {"BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS": 9, "DRAIN_SECONDS": 2, "REDIS_CLUSTER": 0}
    variables |= {"RESUMABLE_STREAM_TTL_SECONDS": 10, "REDIS_KEY_PREFIX": "team:"}
    variables |= {
        "MOUNT_PREFIX": "/agents",
        "CORS_ALLOW_ORIGINS": "https://a.example,https://b.example",
    }

    server = serve("manual", OBEYED, **variables)

    found = options()
    assert [file.name for file in server.folder.glob("*.db")] == ["custom.db"]
    assert (found.n_workers, found.run_timeout_seconds, found.run_max_attempts) == (7, 8, 5)
    assert (found.drain_seconds, found.run_events_ttl_seconds) == (2, 10)
    assert found.celery_queue == "team:agentseek"
    for origin, status in (("https://b.example", 200), ("https://c.example", 403)):
        assert server.http(origin=origin).post("/agents/threads").status_code == status
    assert "licensed server" not in server.logs()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("REDIS_CLUSTER", "true"),
        ("N_JOBS_PER_WORKER", "many"),
        ("DATABASE_URI", "mysql://127.0.0.1/x"),
        ("REDIS_URI", "redis://127.0.0.1:1"),
        ("MOUNT_PREFIX", "no slash"),
    ],
)
def test_one_that_cannot_be_obeyed_stops_the_start_by_its_own_name(serve, name, value):
    with pytest.raises(ConfigError, match=f"^{name}"):
        serve("manual", OBEYED, **{name: value})


def test_a_cluster_starts_from_them_and_says_when_it_has_no_worker(deploy, services_for):
    ours = services_for("cluster")
    variables = {"DATABASE_URI": ours["DATABASE_URL"], "REDIS_URI": ours["REDIS_URL"]}
    project = deploy("manual", OBEYED, REDIS_KEY_PREFIX=ours["CELERY_QUEUE"], **variables)
    server, client = project.serve(LEASE_SECONDS=2), project.client()

    run = client.runs.create(None, "approval", input={})

    server.wait_for("Runs are waiting, and no worker is alive")
    project.worker()
    assert "__interrupt__" in client.runs.join(run["thread_id"], run["run_id"])
