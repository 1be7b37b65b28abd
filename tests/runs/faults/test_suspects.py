"""Claiming and clearing the runs that are suspected of killing a process."""

import json
from datetime import timedelta

import pytest
from django.utils.timezone import now

from agentseek.core.auth.access import SERVER
from agentseek.process.startup import load_project
from runs.lifecycle.enqueue import enqueue
from runs.lifecycle.retry_policy import WORKER_LOST
from runs.models import Run, Worker
from runs.schemas import RunCreate
from runs.submission import Submission
from runs.values import EarlierAttempt
from runs.worker.reaper import Reaper
from tests.support.in_process import InProcess

CLAIMING = """
import asyncio, json, os
from agentseek.core.auth.access import SERVER
from agentseek.core.db.bridge import db
from agentseek.process.startup import prepare
from runs import service
from runs.models import Run
from runs.schemas import RunCreate
from runs.worker.executor import Executor
from threads import service as threads
from threads.schemas import ThreadCreate

async def claim():
    for _ in range(3):
        thread = await threads.create(SERVER, ThreadCreate())
        body = RunCreate(assistant_id="count", input={"steps": 1, "gate": 0})
        await service.create(await service.submit(SERVER, thread.pk, body))
    await db(Run.objects.update, attempt=2, group_size=int(os.environ["GROUP_SIZE"]))
    executor = Executor()
    # Each poll's query has begun before the first claim, and so still lists every suspect.
    stale = await db(executor._scheduler.waiting_suspects)
    executor._scheduler.waiting_suspects = lambda _: stale
    for _ in range(1000):
        await executor.poll()
    await executor._filling
    running = await db(lambda: {x.pk for x in Run.objects.filter(status="running")})
    # The heartbeat takes a running run away if its executor does not hold it.
    print(json.dumps([len(running), running == executor._slots.held]), flush=True)
    os._exit(0)

prepare(migrates=True)
asyncio.run(claim())
"""


@pytest.mark.parametrize("size", [1, 2])
def test_a_stale_list_neither_claims_a_suspect_twice_nor_enlarges_its_group(deploy, size):
    project = deploy("faults", files={"claiming.py": CLAIMING}, PYTHONPATH=".", GROUP_SIZE=size)

    running, are_held = json.loads(project.shell("import claiming").splitlines()[-1])

    assert (running, are_held) == (size, True)


def test_a_deadly_run_that_is_found_clears_its_bystanders_and_not_its_copies(tmp_path):
    def suspect(died_in, seconds, **fields):
        [run] = enqueue([Submission.of(SERVER, None, RunCreate(assistant_id="count"))])
        lost = EarlierAttempt(1, died_in, WORKER_LOST, now() - timedelta(seconds=seconds), now())
        Run.objects.filter(pk=run.pk).update(
            attempt=2, group_size=1, earlier_attempts=[lost] * 2, **fields
        )
        return run.pk

    with InProcess(tmp_path, "faults") as project:
        project.migrate()
        load_project()
        Worker.objects.renew("last")
        Worker.objects.update(is_dead=True)
        suspect("shared", 1, status="running", worker="last", updated_at=now() - timedelta(0, 10))
        bystander, copy, stranger = suspect("shared", 600), suspect("shared", 10), suspect("x", 600)

        Reaper().reap()

        assert {run.pk for run in Run.objects.waiting_suspects()} == {copy, stranger}
        assert Run.objects.get(group_size=0).pk == bystander
