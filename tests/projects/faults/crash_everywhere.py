"""Takes a run away after each single write in turn, retries it, and prints what differed.

Losing the lease is a crash as the database sees it: nothing that the attempt writes later is kept.
"""

import asyncio
import json
from itertools import count

from agentseek.core.auth.access import SERVER
from agentseek.core.db.bridge import db
from agentseek.core.db.writer import Writer
from agentseek.process.startup import prepare
from runs import service
from runs.lifecycle.fence import Lease
from runs.lifecycle.requeue import requeue_lost
from runs.lifecycle.retry_policy import WORKER_LOST
from runs.models import Run
from runs.schemas import RunCreate
from runs.worker.executor import Executor
from threads import service as threads
from threads.schemas import HistoryQuery, ThreadCreate
from threads.state import read_history, read_state

IN, YES, NO = (
    {"input": {"log": ["in"]}},
    {"command": {"resume": "yes"}},
    {"command": {"resume": "no"}},
)
BY_ID, FROM_B = {"answer": "q1"}, {"from": "b"}
# A graph, the runs before, the run that crashes, and the runs after.
SCENARIOS = {
    "first input": ("plain", [], IN, []),
    "second input": ("plain", [IN], IN, []),
    "answer": ("questions", [IN], YES, [NO]),
    "answer by id": ("questions", [IN], BY_ID, [NO]),
    "answer with update": (
        "questions",
        [IN],
        {"command": {"resume": "yes", "update": {"log": ["up"]}}},
        [NO],
    ),
    "node that asks twice": ("twice", [IN], YES, [{}, NO]),
    "node that asks twice, by id": ("twice", [IN], BY_ID, [NO]),
    "one of parallel answers": ("parallel", [IN], BY_ID, [NO]),
    "update and goto": ("plain", [IN], {"command": {"goto": "b", "update": {"log": ["up"]}}}, []),
    "answer in a subgraph": ("nested", [IN], YES, [{}, NO]),
    "answer in a subgraph, by id": ("nested", [IN], BY_ID, [NO]),
    "breakpoint before": ("plain", [], IN | {"interrupt_before": ["b"]}, [{}]),
    "breakpoint after": ("plain", [], IN | {"interrupt_after": ["a"]}, [{}]),
    "from one breakpoint to the next": (
        "plain",
        [IN | {"interrupt_before": "*"}],
        {"interrupt_before": "*"},
        [],
    ),
    "breakpoint in a subgraph": ("nested_breakpoint", [], IN, [{}]),
    "time travel": ("plain", [IN], FROM_B, []),
    "delta channel input": ("delta", [IN, YES], IN, [NO]),
    "delta channel answer": ("delta", [IN], YES, [IN]),
    "functional": ("functional", [IN], YES, [NO]),
    "saving on exit": ("questions", [IN], YES | {"durability": "exit"}, [NO]),
}


class Crasher:
    run_id, countdown = None, 0

    def commit_singly(self, writer, batch):
        for operation in batch:
            commit(writer, [operation], 0)
            lease = operation.fence
            if isinstance(lease, Lease) and lease.token == (self.run_id, 1):
                self.countdown -= 1
                if self.countdown == 0:
                    requeue_lost([lease.token], WORKER_LOST)


commit, crasher = Writer._commit, Crasher()
Writer._commit = lambda writer, batch, _: crasher.commit_singly(writer, batch) or []


async def run(executor, thread, graph, fields, crash_after=None):
    """Returns what a client would see afterwards, and whether the run was retried."""
    thread = await threads.get(SERVER, thread.pk)
    if fields is BY_ID:
        waiting = (await read_state(SERVER, thread)).interrupts
        fields = {"command": {"resume": {x.id: "yes" for x in waiting if x.value == "q1"}}}
    elif fields is FROM_B:
        history = await read_history(SERVER, thread, HistoryQuery(limit=10))
        [past] = [state for state in history if state.next == ("b",)]
        fields = {"checkpoint_id": past.config["configurable"]["checkpoint_id"]}
    draft = await service.submit(SERVER, thread.pk, RunCreate(assistant_id=graph, **fields))
    crasher.run_id, crasher.countdown = crash_after and draft.run_id, crash_after
    await service.create(draft)
    while (ended := await db(Run.objects.get, pk=draft.run_id)).is_active:
        await executor.offer(draft.run_id)
    thread = await threads.get(SERVER, thread.pk, with_values=True)
    state = await read_state(SERVER, thread)
    asked = sorted(one.value for one in state.interrupts)
    seen = [
        ended.status,
        ended.error,
        thread.status,
        thread.values,
        state.values,
        state.next,
        asked,
    ]
    return seen, ended.attempt > 1


async def play(executor, scenario, crash_after):
    graph, before, crashing, after = scenario
    thread = await threads.create(SERVER, ThreadCreate())
    for fields in before:
        await run(executor, thread, graph, fields)
    seen, was_retried = await run(executor, thread, graph, crashing, crash_after)
    return [seen, *[(await run(executor, thread, graph, x))[0] for x in after]], was_retried


async def explore():
    executor, report = Executor(), {}
    for name, scenario in SCENARIOS.items():
        expected, _ = await play(executor, scenario, None)
        report[name] = {"logs": [seen[4] and seen[4]["log"] for seen in expected], "wrong": {}}
        for writes in count(1):
            seen, was_retried = await play(executor, scenario, writes)
            if not was_retried:
                break
            report[name]["crashes"] = writes
            if seen != expected:
                report[name]["wrong"][writes] = seen
    return report


def main():
    prepare(migrates=True)
    print(json.dumps(asyncio.run(explore())))
