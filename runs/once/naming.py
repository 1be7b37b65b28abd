"""Giving a call an id that each of its replays gets too, and no other call."""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar

from django.core.exceptions import ValidationError
from django.db import connections

from agentseek.core.compat.branches import current_branch
from agentseek.core.compat.django import is_in_transaction
from agentseek.core.config.options import options
from agentseek.core.contexts import is_async
from agentseek.core.db.bridge import bridge
from agentseek.core.db.writer import Operation, writer
from agentseek.core.fingerprints import fingerprint
from agentseek.core.halting import stay_halted
from agentseek.core.scopes import Scope, current_scope
from checkpoints.progress import head_id
from runs.lifecycle.fence import Lease
from runs.models import Run
from runs.once.counting import Calls
from runs.once.digests import PREFIX_LENGTH, StoredForms
from runs.once.errors import OnceError
from runs.submission import RETRY_OF


class CallNames:
    """The ids of an attempt's calls. `may_be_unsaved` says if the graph may be ahead of a save."""

    def __init__(self, lease: Lease, may_be_unsaved: Callable[[], bool]) -> None:
        self.lease, self._may_be_unsaved = lease, may_be_unsaved
        # For each checkpoint that is known to be saved: the run that forked there, if one did.
        self._forks: dict[str, str | None] = {}
        self._forms: StoredForms | None = None
        self._lock = threading.Lock()

    def begin(self) -> None:
        """Call this in the asyncio task that is about to run the graph."""
        _names.set(self)

    def id_at(self, scope: Scope, path: tuple[str, ...]) -> str:
        """Blocks until the checkpoint is saved. Before that, a crash would change the id."""
        checkpoint_id = scope.root.checkpoint_id
        if checkpoint_id not in self._forks:
            if self._may_be_unsaved():
                writer().write_sync(Operation().behind(self.lease))
            self._forks[checkpoint_id] = self._fork_at(checkpoint_id)
        return fingerprint([self.lease.run.thread_id, self._forks[checkpoint_id], path])

    def calls_of(self, scope: Scope) -> Calls:
        """The calls of the root graph's task that holds this scope."""
        prefix = self.id_at(scope, scope.path[:1])[:PREFIX_LENGTH]
        with self._lock:
            forms = self._forms = self._forms or StoredForms.of(self.lease.run.thread_id)
            scope.root.calls = scope.root.calls or Calls(scope.root, prefix, self.lease, forms)
        return scope.root.calls

    def _fork_at(self, checkpoint_id: str) -> str | None:
        """LangGraph may run the tasks of an earlier checkpoint again under their old ids."""
        run = self.lease.run
        of_root = (run.spec.configurable.get("checkpoint_map") or {}).get("")
        if run.answers or checkpoint_id not in (run.spec.checkpoint_id, of_root):
            return None
        head = bridge().call(head_id, options().database, str(run.thread_id))
        return None if head == checkpoint_id else bridge().call(_first_try, run)


_names: ContextVar[CallNames] = ContextVar("call_names")


def current_place(what: str) -> tuple[CallNames, Scope]:
    """Raises OnceError where `what` could not keep its promise."""
    scope = current_scope.get()
    if scope is None or not scope.path:
        raise OnceError(f"{what} works only in a node or a tool of a run that AgentSeek executes.")
    stay_halted()
    names = _names.get()
    if not names.lease.run.spec.saves_each_step:
        raise OnceError(f'{what} needs each step to be saved, and this run has durability "exit".')
    alias = options().database
    if not (scope.is_in_transaction or is_async()) and is_in_transaction(connections[alias]):
        raise OnceError(f"{what} waits for a commit, so call it outside `transaction.atomic()`.")
    return names, scope


def key_of_call(name: object) -> str:
    """What `idempotency_key` returns in a run."""
    names, scope = current_place("idempotency_key()")
    own, is_sure = (
        current_branch(scope).next("key") if name is None else ((fingerprint(name),), True)
    )
    if not is_sure:
        raise OnceError(
            "A replay may give this coroutine other work, and with it another's key."
            " Name the work, as in `idempotency_key(order_id)`."
        )
    path = (*scope.lasting_path, *own)
    call = next((around for around in scope.outwards() if around.describe), None)
    if call is None or call.describe is None:
        return names.id_at(scope, path)[:32]
    calls = names.calls_of(call)
    call_id = calls.id_of(call, may_wait=not (is_async() or scope.is_in_transaction))
    if not call.is_in_transaction:
        calls.done(call.describe()[0], call_id)
    return fingerprint([call_id, path])[:32]


def _first_try(run: Run) -> str:
    """The admin's Retry makes a new run of the same fork."""
    earlier = Run.objects.light().filter(thread_id=run.thread_id, created_at__lt=run.created_at)
    # Clients write metadata too, so it may hold anything.
    with suppress(KeyError, ValidationError, Run.DoesNotExist):
        return _first_try(earlier.get(pk=str(run.metadata[RETRY_OF])))
    return str(run.pk)
