"""Telling a repeated call from a new one, within one task of the root graph.

A call is known by what it does, and by its order among equal calls: it takes the first id of its
kind that no other call holds. A try lets go of its ids when the next one begins, which takes them.
The finished tasks of a resumed subgraph keep theirs, which were saved along with their writes.
"""

import threading
import time
from functools import partial
from itertools import count
from typing import NamedTuple, Self

from agentseek.core.db.bridge import bridge
from agentseek.core.db.writer import Operation, writer
from agentseek.core.fingerprints import fingerprint
from agentseek.core.halting import halt_here
from agentseek.core.scopes import RootTask, Scope
from runs.lifecycle.fence import Lease
from runs.models import Run
from runs.once.digests import StoredForms
from runs.once.errors import OnceError, other_arguments
from runs.once.models import FinishedTask, SavedResult

# How long a call waits for a saved result to be taken by a parallel call: while nothing else is
# seen to run, as a sibling coroutine is not, and at most.
_QUIET_SECONDS, _MOST_SECONDS = 2, 300


class _Claim(NamedTuple):
    call_id: str
    scope: Scope


class Calls:
    """The calls of one attempt at one task of the root graph, from any operating-system thread.

    The methods take and give plain ids, and keep them in the form in which they are stored.
    """

    def __init__(self, root: RootTask, prefix: str, lease: Lease, forms: StoredForms) -> None:
        self._root, self._prefix, self._lease, self.forms = root, prefix, lease, forms
        self._lock = threading.Lock()
        self._claims: list[_Claim] = []
        self._claimed: set[str] = set()
        self._waiting: set[Scope] = set()
        # By function, the ids of the calls that have had their effect.
        self._done: dict[str, set[str]] = {}
        self._finished: list[FinishedTask] = []
        self._is_loaded = not root.is_replay
        self._ids_of_scopes: dict[Scope, str] = {}

    def id_of(self, scope: Scope, may_wait: bool) -> str:
        """For a scope that has `describe`. It may query the database, if the task is a replay."""
        assert scope.describe
        function, arguments = scope.describe()
        kind = fingerprint([function, arguments])
        began = quiet_since = time.monotonic()
        while True:
            if self._lease.error or self._lease.is_cancelled:
                halt_here()
            with self._lock:
                if scope in self._ids_of_scopes:
                    return self._ids_of_scopes[scope]
                self._load()
                call_id, has_doubt, is_other = self._choose(scope, function, kind)
                self._waiting.add(scope)
                now, is_busy = time.monotonic(), self._is_busy()
                quiet_since = now if is_busy else quiet_since
                is_over = now - quiet_since > _QUIET_SECONDS or now - began > _MOST_SECONDS
                if is_over or not may_wait or not (has_doubt or is_other):
                    self._waiting.discard(scope)
                    if is_other and (may_wait or not is_busy):
                        raise other_arguments(function)
                    if has_doubt and is_busy:
                        raise OnceError(f"{function} may have run in a parallel subgraph.")
                    return self._hold(call_id, scope)
            time.sleep(0.01)

    def done(self, function: str, call_id: str) -> None:
        """From now on, a later try that calls the function otherwise is refused."""
        with self._lock:
            self._done.setdefault(function, set()).add(self.forms.call_id(call_id))

    def _choose(self, scope: Scope, function: str, kind: str) -> tuple[str, bool, bool]:
        if scope.is_undone:
            raise OnceError(f"{function} was called by a try that has failed, and been replaced.")
        held, in_doubt = self._taken_ids()
        candidates = (self._prefix + fingerprint([kind, number])[:32] for number in count())
        call_id = next(one for one in candidates if self.forms.call_id(one) not in held)
        stored, done = self.forms.call_id(call_id), self._done.get(function, set())
        is_other = stored not in done and bool(done - held)
        return call_id, stored in in_doubt, is_other

    def _taken_ids(self) -> tuple[set[str], set[str]]:
        """The ids held, and those of finished tasks whose subgraphs may or may not be reached."""
        standing = (claim.call_id for claim in self._claims if not claim.scope.is_undone)
        held, in_doubt = set(standing if self._root.has_retries else self._claimed), set[str]()
        for task in self._finished:
            if is_skipped := self._is_skipped(task.namespace):
                held.update(task.calls)
            elif is_skipped is None and not task.is_in_a_retry:
                in_doubt.update(task.calls)
        return held, in_doubt

    def _is_skipped(self, namespace: str) -> bool | None:
        """Whether this attempt has passed over a task that an earlier one finished."""
        if namespace in self._root.tasks:
            return False
        outer = namespace
        while outer:
            outer, _, level = outer.rpartition("|")
            # A number marks the second subgraph that one task has called.
            graph = None if level.isdigit() else self._root.graphs.get(outer)
            task = self._root.tasks.get(outer)
            if (around := graph if graph and graph.is_resumed else task or graph) is None:
                continue
            if around.is_undone:
                return False
            if around.is_resumed or (task and not task.is_open):
                return True
            if task and level.partition(":")[2] in task.step_tasks:
                return True
            return False if graph else None
        return None

    def _is_busy(self) -> bool:
        """Whether another branch of the task is at work, and may yet make a call."""
        scopes = self._root.open_scopes.copy()
        idle = {x for x in scopes if not self._waiting.isdisjoint(x.outwards())}
        return bool(scopes - {scope.parent for scope in scopes} - idle)

    def _hold(self, call_id: str, scope: Scope) -> str:
        self._ids_of_scopes[scope] = call_id
        self._claims.append(_Claim(stored := self.forms.call_id(call_id), scope))
        self._claimed.add(stored)
        task = scope.task
        if task.parent and not task.on_success:
            task.on_success = partial(self._save_finished, task, len(self._claims) - 1)
        return call_id

    def _save_finished(self, task: Scope, first: int) -> None:
        own = (x for x in self._claims[first:] if x.scope.task is task)
        row = FinishedTask(
            thread_id=self._lease.run.thread_id,
            root_task=self._prefix,
            namespace=task.namespace,
            calls=[claim.call_id for claim in own if not claim.scope.is_undone],
            is_in_a_retry=_is_in_a_retry(task),
        )
        # The task's writes are queued after this row, so they are never committed without it.
        writer().post(SaveFinishedTask(row).behind(self._lease))

    def _load(self) -> None:
        if not self._is_loaded:
            run = self._lease.run
            self._done, self._finished = bridge().call(_read, run, self._prefix, self.forms)
            self._is_loaded = True


class SaveFinishedTask(Operation[None]):
    def __init__(self, row: FinishedTask) -> None:
        self.row = row

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        for operation in batch:
            # From a try that was rolled back.
            operation.row.pk = None
        FinishedTask.objects.bulk_create([operation.row for operation in batch])


def _is_in_a_retry(task: Scope) -> bool:
    """Whether a subgraph around the task has been called before, from the same place."""
    graphs, around = list(task.root.graphs.values()), set(task.outwards())
    places = [(graph.path[:-1], graph.lasting_path) for graph in graphs]
    return any(places[n] in places[:n] for n, graph in enumerate(graphs) if graph in around)


def _read(
    run: Run, prefix: str, forms: StoredForms
) -> tuple[dict[str, set[str]], list[FinishedTask]]:
    done: dict[str, set[str]] = {}
    saved = SavedResult.objects.filter(thread_id=run.thread_id, call_id__startswith=prefix)
    for function, call_id in saved.values_list("function", "pk"):
        done.setdefault(function, set()).add(forms.call_id(call_id))
    rows = FinishedTask.objects.filter(thread_id=run.thread_id, root_task=prefix).order_by("pk")
    for row in rows:
        row.calls = list(map(forms.call_id, row.calls))
    # A task that has finished twice, as after a rollback, counts as it last did.
    return done, list({row.namespace: row for row in rows}.values())
