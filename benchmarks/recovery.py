"""How long recovery takes with the default timers. The tests check what it leaves, not when.

python -m benchmarks.recovery
"""

import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack

from tests.runs.faults.victim import GATE, STEPS, Victim
from tests.support.server import Deployment
from tests.support.services import Postgres, Redis, eventually, new_database


def report(what: str, is_done: Callable[[], bool]) -> None:
    started = time.monotonic()
    eventually(is_done, patience=60)
    print(f"{what}: {time.monotonic() - started:.1f} s", flush=True)


def embedded(project: Deployment) -> None:
    victim = Victim(project.start()).at_gate()
    project.server.kill()
    project.serve(port=project.port)
    report("Embedded server killed: serving to resumed", lambda: len(victim.journal()) > GATE + 1)


def cluster(project: Deployment, postgres: Postgres, redis: Redis) -> None:
    victim = Victim(project.start(workers=3)).at_gate()
    os.kill(victim.journal()[-1][1], signal.SIGKILL)
    report("Executing process killed: to resumed", lambda: len(victim.journal()) > GATE + 1)
    victim.open_gate()
    victim.assert_whole()

    # Another run, since one that is lost twice waits for a spare process to start.
    victim = Victim(project).at_gate()
    victim.holder().kill()
    report(
        "Worker killed with its supervisor: to resumed", lambda: len(victim.journal()) > GATE + 1
    )
    victim.holder().signal(signal.SIGTERM)
    victim.holder().wait_for("Handing over")
    victim.open_gate()
    report("Worker stopped: step boundary to resumed", lambda: GATE + 1 in victim.executed())
    victim.assert_whole()

    redis.stop()
    victim = Victim(project, input={"steps": STEPS})
    report("Redis down: created to started", lambda: bool(victim.journal()))
    victim.assert_whole()
    redis.start()

    victim = Victim(project).at_gate()
    postgres.stop()
    victim.open_gate()
    time.sleep(15)
    postgres.start()
    report("Postgres down for 15 s: back to next step", lambda: GATE + 1 in victim.executed())
    victim.assert_whole()
    print("Steps repeated after that outage:", len(victim.executed()) - STEPS)


def main() -> None:
    with ExitStack() as stack:

        def deploy(**variables: str) -> Deployment:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            return stack.enter_context(Deployment(folder, "faults", forks=False, **variables))

        postgres, redis = Postgres(), Redis()
        stack.callback(postgres.remove)
        stack.callback(redis.stop)
        embedded(deploy())
        cluster(
            deploy(DATABASE_URL=new_database(postgres.url), REDIS_URL=redis.url), postgres, redis
        )


if __name__ == "__main__":
    main()
