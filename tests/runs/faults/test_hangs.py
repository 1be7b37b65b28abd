"""Dependencies that are sick and not dead."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psutil
import psycopg
import redis

from tests.runs.faults.victim import STEPS, Victim
from tests.support.proxy import Proxy
from tests.support.services import eventually, free_port, new_database

ONCE = list(range(STEPS))


@contextmanager
def frozen(postgres):
    main = psutil.Process(postgres.process.pid)
    main.suspend()
    everyone = [main, *main.children()]
    try:
        for process in everyone:
            process.suspend()
        yield
    finally:
        for process in everyone:
            process.resume()


def test_requests_get_503_while_postgres_is_frozen_and_runs_go_on_afterwards(cluster, own_postgres):
    project = cluster(DATABASE_URL=new_database(own_postgres.url)).start()
    victim, http = Victim(project).at_gate(), project.http()
    run = {"assistant_id": "count", "input": {"steps": 1}}
    requests = [("POST", "/threads", {}), ("POST", "/runs", run), ("POST", "/threads/search", {})]

    def ask(request):
        return http.request(*request[:2], json=request[2], timeout=25).status_code

    with frozen(own_postgres), ThreadPoolExecutor(60) as pool:
        victim.open_gate()
        statuses = set(pool.map(ask, requests * 20))

    assert statuses == {503}
    victim.assert_whole()
    assert victim.executed() == ONCE


def test_connections_that_fall_silent_are_replaced_and_a_slow_statement_is_not(
    cluster, postgres_url
):
    with closing(Proxy(postgres_url)) as proxy:
        project = cluster(DATABASE_URL=proxy.url, LEASE_SECONDS=10).start()
        victim = Victim(project).at_gate()

        proxy.stall()
        victim.open_gate()
        victim.follower.finish()
        eventually(lambda: project.http().get("/ok").status_code, 200, patience=45)
        victim.assert_whole()
        assert project.client().runs.wait(None, "count", input={"steps": 1})["done"] == [0]

        with psycopg.connect(postgres_url) as other, ThreadPoolExecutor() as pool:
            other.execute("LOCK TABLE agentseek_threads_thread")
            counted = pool.submit(project.client().threads.count)
            time.sleep(18)
            other.rollback()
            assert counted.result() >= 1


def test_a_worker_goes_on_through_a_redis_failover_and_skips_what_it_cannot_read(
    cluster, own_redis
):
    project = cluster(REDIS_URL=own_redis.url).start()
    worker = project.processes[-1]

    with redis.Redis.from_url(own_redis.url) as client:
        client.replicaof("127.0.0.1", free_port())
        Victim(project, input={"steps": STEPS}).assert_whole()
        time.sleep(3)
        client.replicaof("NO", "ONE")
        for channel in client.pubsub_channels("*group*"):
            client.publish(channel, b"\xc1 is no message")
        project.server.wait_for("is skipped")

        def takes_tasks_again():
            client.config_resetstat()
            Victim(project, input={"steps": STEPS}).assert_whole()
            is_taken = not client.llen(project.environment["CELERY_QUEUE"])
            return is_taken and {"cmdstat_lpush", "cmdstat_brpop"} <= set(
                client.info("commandstats")
            )

        eventually(takes_tasks_again, patience=60)
        for channel in client.pubsub_channels("*group*"):
            client.publish(channel, b"\xc1 is no message")
        project.server.wait_for("is skipped", times=3)
        assert worker.popen.poll() is None

        # Celery gives up on this, and a worker that gives up must not look as if it was stopped.
        client.lpush(project.environment["CELERY_QUEUE"], b"no task")
        assert worker.popen.wait(60) == 1
