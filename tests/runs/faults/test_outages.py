"""Redis and Postgres that are wiped, stopped or hidden behind PgBouncer."""

import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import psycopg
import pytest
import redis

from tests.runs.faults.victim import LEASE, STEPS, Victim
from tests.support.services import (
    eventually,
    free_port,
    new_database,
    program,
    scratch_folder,
    unprivileged,
)

ONCE = list(range(STEPS))


@pytest.fixture
def pgbouncer(postgres_url):
    """The same database, through three server connections that clients share by transaction."""
    binary, folder, port = (
        program("pgbouncer", "apt-get install pgbouncer"),
        scratch_folder(),
        free_port(),
    )
    target = psycopg.conninfo.conninfo_to_dict(postgres_url)
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\npooled = host={target['host']} port={target['port']}"
        f" dbname={target['dbname']} user={target['user']}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 5\n"
    )
    command = [binary, "-q", str(folder / "pgbouncer.ini")]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **unprivileged()) as process:
        yield f"postgresql://{target['user']}@127.0.0.1:{port}/pooled"
        process.kill()
    shutil.rmtree(folder)


def test_no_run_and_no_event_is_lost_when_redis_is_wiped_or_down(cluster, own_redis):
    project = cluster(REDIS_URL=own_redis.url).start()
    wiped, cut_off = Victim(project).at_gate(), Victim(project).at_gate()

    own_redis.wipe()
    wiped.open_gate()
    wiped.assert_whole()
    own_redis.stop()
    cut_off.open_gate()
    created_meanwhile = Victim(project, input={"steps": STEPS})
    cancelled_meanwhile = Victim(project).at_gate()
    cancelled_meanwhile.client.runs.cancel(cancelled_meanwhile.thread, cancelled_meanwhile.run)

    for victim in (wiped, cut_off, created_meanwhile):
        victim.assert_whole()
        assert (victim.executed(), victim.attempts()) == (ONCE, [1])
    eventually(cancelled_meanwhile.status, "interrupted")

    own_redis.start()
    with redis.Redis.from_url(own_redis.url) as client:

        def is_used_again():
            Victim(project, input={"steps": STEPS}).assert_whole()
            commands = client.info("commandstats")
            is_subscribed = len(client.pubsub_channels("*group*")) == 4
            return is_subscribed and {"cmdstat_lpush", "cmdstat_brpop", "cmdstat_publish"} <= set(
                commands
            )

        eventually(is_used_again, patience=60)


def test_processes_that_start_while_redis_is_down_work(cluster, own_redis):
    own_redis.stop()
    project = cluster(REDIS_URL=own_redis.url)
    worker = project.worker(wait=False)
    project.serve()

    Victim(project, input={"steps": STEPS}).assert_whole()

    assert worker.stop() == 0


def test_a_postgres_outage_longer_than_the_lease_fails_no_run(cluster, own_postgres):
    project = cluster(DATABASE_URL=new_database(own_postgres.url)).start(workers=2)
    saving, waiting = Victim(project).at_gate(), Victim(project).at_gate()
    http = project.http()

    own_postgres.stop()
    saving.open_gate()
    refusals = [http.get("/ok"), http.post("/threads"), http.get(f"/threads/{saving.thread}/state")]
    refusals.append(http.post("/runs", json={"assistant_id": "count", "input": {"steps": 1}}))
    time.sleep(LEASE * 1.5)
    own_postgres.start()
    saving.assert_whole()
    time.sleep(LEASE)
    waiting.open_gate()
    waiting.assert_whole()

    assert {(x.status_code, x.headers["retry-after"]) for x in refusals} == {(503, "2")}
    assert http.get("/ok").json()["ok"] is True
    for victim in (saving, waiting):
        assert (victim.executed(), victim.attempts()) == (ONCE, [1])
        assert victim.follower.connections == 1


def test_everything_works_behind_pgbouncer_in_transaction_mode(cluster, pgbouncer):
    project = cluster(DATABASE_URL=pgbouncer).start(workers=2)
    victims = [Victim(project).at_gate() for _ in range(6)]

    victims[0].holder().kill()
    for victim in victims:
        victim.open_gate()

    for victim in victims:
        victim.assert_whole()
    client = project.client()
    copy = client.threads.copy(victims[0].thread)["thread_id"]
    assert client.threads.prune([copy], strategy="keep_latest") == {"pruned_count": 1}
    assert client.threads.count(values={"done": ONCE}) == 7
    assert "Traceback" not in project.logs()


def test_a_write_lock_held_for_longer_than_the_lease_costs_no_attempt(deploy):
    project = deploy("faults", LEASE_SECONDS=LEASE).start()
    victim = Victim(project).at_gate()

    with closing(sqlite3.connect(project.folder / ".agentseek/db.sqlite3", timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        time.sleep(LEASE * 1.5)
    time.sleep(LEASE)
    victim.open_gate()

    victim.assert_whole()
    assert (victim.executed(), victim.attempts()) == (ONCE, [1])


def test_a_worker_can_be_stopped_while_postgres_is_down(cluster, own_postgres):
    project = cluster(DATABASE_URL=new_database(own_postgres.url), DRAIN_SECONDS=0).start()
    victim = Victim(project).at_gate()

    own_postgres.stop()
    status = victim.holder().stop()
    own_postgres.start()
    victim.open_gate()
    project.worker()

    assert status == 0
    victim.assert_whole()


def test_a_request_just_after_postgres_dropped_every_connection_succeeds(cluster):
    project = cluster(LEASE_SECONDS=30).start()
    Victim(project, input={"steps": STEPS}).assert_whole()

    with psycopg.connect(project.environment["DATABASE_URL"]) as connection:
        connection.execute(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )

    Victim(project, input={"steps": STEPS}).assert_whole()
