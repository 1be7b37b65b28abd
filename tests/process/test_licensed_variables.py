from pathlib import Path

import pytest
from django.db import connection

from agentseek.core.config.options import options
from agentseek.core.errors import ConfigError
from tests.support.in_process import InProcess

OBEYED = {"agentseek": {"licensed_variables": True}}
REFUSED = {"agentseek": {"licensed_variables": False}}


def databases(project):
    return sorted(x.name for x in project.folder.rglob("*") if x.suffix in (".db", ".sqlite3"))


@pytest.mark.parametrize("name", ["DATABASE_URI", "POSTGRES_URI_CUSTOM"])
def test_the_database_that_the_process_is_given_needs_no_key(serve, name):
    server = serve("manual", MOUNT_PREFIX="/a", **{name: "sqlite:///given.db"})

    assert server.client().threads.count() == 0
    assert databases(server) == ["given.db"]
    assert "ignored: MOUNT_PREFIX." in server.logs()


@pytest.mark.parametrize(
    ("config", "variables", "used"),
    [
        (REFUSED, {}, "db.sqlite3"),
        (None, {"AGENTSEEK_DEV": 1}, "db.sqlite3"),
        (None, {"DATABASE_URL": "sqlite:///ours.db"}, "ours.db"),
    ],
)
def test_false_dev_and_our_own_name_keep_it_out(serve, config, variables, used):
    server = serve("manual", config, DATABASE_URI="sqlite:///given.db", **variables)

    assert databases(server) == [used]


def test_a_workers_child_does_not_take_the_env_files_database_for_its_own(deploy, services_for):
    variables = dict(services_for("cluster"))
    variables["DATABASE_URI"] = variables.pop("DATABASE_URL")
    files = {".env": "POSTGRES_URI_CUSTOM=sqlite:///the-projects-own.db"}
    project = deploy("manual", {"env": ".env"}, files, WORKER_PROCESSES=1, **variables).start()

    assert "__interrupt__" in project.client().runs.wait(None, "approval", input={})
    assert databases(project) == []


@pytest.mark.parametrize(
    "keep",
    [
        lambda client: client.threads.create(),
        lambda client: client.store.put_item(["notes"], "first", {}),
        lambda client: client.assistants.create("approval"),
        lambda client: client.crons.create("approval", schedule="0 0 1 1 *"),
    ],
)
def test_with_data_in_the_local_database_too_the_start_asks_for_a_choice(tmp_path, keep):
    def database_with(config=None, **variables):
        with InProcess(tmp_path, "manual", config, DATABASE_URI=given, **variables):
            return Path(connection.settings_dict["NAME"]).name

    given = "sqlite:///given.db"
    with InProcess(tmp_path, "manual") as server:
        server.start()
    assert database_with() == "given.db"
    with InProcess(tmp_path, "manual") as server:
        keep(server.start().client())

    with pytest.raises(ConfigError, match=r"DATABASE_URI names a database, but .* Choose one"):
        database_with()
    assert database_with(DATABASE_URL=given) == database_with(OBEYED) == "given.db"
    assert database_with(REFUSED) == "db.sqlite3"


def test_without_the_key_the_others_and_an_env_files_are_named_and_ignored(serve):
    files = {".env": "DATABASE_URI=postgres://:hunter2@127.0.0.1:1/x"}
    server = serve("manual", {"env": ".env"}, files, MOUNT_PREFIX="/a")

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
