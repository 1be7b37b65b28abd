"""Claiming the runs that are suspected of killing a process, from a list that is out of date."""

import json

import pytest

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
    executor._scheduler.waiting_suspects = lambda: stale
    for _ in range(1000):
        await executor.poll()
    await executor._filling
    running = await db(lambda: {x.pk for x in Run.objects.filter(status="running")})
    # The heartbeat takes a running run away if its executor does not hold it.
    print(json.dumps([len(running), running == executor._held]), flush=True)
    os._exit(0)

prepare(migrates=True)
asyncio.run(claim())
"""


@pytest.mark.parametrize("size", [1, 2])
def test_a_stale_list_neither_claims_a_suspect_twice_nor_enlarges_its_group(deploy, size):
    project = deploy("faults", files={"claiming.py": CLAIMING}, PYTHONPATH=".", GROUP_SIZE=size)

    running, are_held = json.loads(project.shell("import claiming").splitlines()[-1])

    assert (running, are_held) == (size, True)
