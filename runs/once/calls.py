"""Committing a function's writes together with its result, so that a replay need not run it."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import takewhile
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from agentseek.core.config.options import options
from agentseek.core.contexts import is_async
from agentseek.core.db import dialects
from agentseek.core.db.bridge import atomic, bridge
from agentseek.core.db.packing import pack, unpack
from agentseek.core.db.writer import FenceLost
from agentseek.core.fingerprints import fingerprint
from agentseek.core.halting import halt_here
from agentseek.core.scopes import Scope
from checkpoints.serde import project_serde
from runs.models import Run, RunStatus
from runs.once.digests import StoredForms
from runs.once.errors import OnceError, other_arguments
from runs.once.models import SavedResult
from runs.once.naming import CallNames, current_place
from threads.models import Thread

# LangGraph fills these in, with values that differ from one attempt to the next.
_INJECTED = ("config", "runtime")
# Postgres ends a transaction that is silent for much longer, in case its worker is frozen.
_BODY_IDLE_SECONDS = 60


def call_once(name: str, given: dict[str, Any], body: Callable[[], Any]) -> Any:
    """One call of the function of that name, with those arguments. In async code, an awaitable."""
    names, scope = current_place(f"`once` function {name}")
    if (alias := options().database) != DEFAULT_DB_ALIAS:
        raise OnceError(
            f"`once` cannot commit the writes of {name} together with its result: AgentSeek's"
            f" tables are in the database {alias!r}, and the project's are in 'default'."
        )
    if scope.is_in_transaction:
        # The outer call's result stands for this one too.
        with atomic():
            return body()
    arguments = fingerprint({key: x for key, x in given.items() if key not in _INJECTED})
    inner = scope.next("once", (name, arguments)).known_by(lambda: (name, arguments))
    inner.is_in_transaction = True
    scope.pending_calls.append(inner)

    def work() -> Any:
        with inner.entered(("once", (name, arguments))):
            try:
                call_id = _id_of(inner, scope.pending_calls, names)
                return _result(call_id, name, arguments, names, inner, body)
            except FenceLost:
                halt_here()

    return asyncio.to_thread(work) if is_async() else work()


def _id_of(call: Scope, pending: list[Scope], names: CallNames) -> str:
    """Equal calls that are awaited together keep their order, whichever thread is the quickest."""
    calls = names.calls_of(call)
    try:
        for earlier in takewhile(lambda one: one is not call, pending.copy()):
            if earlier.describe and call.describe and earlier.describe() == call.describe():
                calls.id_of(earlier, may_wait=True)
        return calls.id_of(call, may_wait=True)
    finally:
        pending.remove(call)


def _result(
    call_id: str, name: str, arguments: str, names: CallNames, scope: Scope, body: Callable[[], Any]
) -> Any:
    calls = names.calls_of(scope)
    saved = (forms := calls.forms).saved_result(call_id)
    wanted = SavedResult(
        call_id=forms.call_id(call_id), function=name, arguments_hash=forms.arguments(arguments)
    )
    if saved is None and scope.root.is_replay:
        body = _by_place(wanted, names.id_at(scope, scope.path), forms) or body
    saved = saved or _commit(wanted, names.lease.run, body)
    calls.done(name, call_id)
    # Also the first time, so that the caller gets the very thing that a replay will.
    return _value_of(saved)


def _by_place(wanted: SavedResult, place_id: str, forms: StoredForms) -> Callable[[], Any] | None:
    """Format 2 saved a result under the id of its call's place."""
    if (saved := forms.saved_result(place_id)) is None:
        return None
    arguments = forms.arguments(saved.arguments_hash)
    if (saved.function, arguments) != (wanted.function, wanted.arguments_hash):
        raise other_arguments(saved.function)
    return partial(_value_of, saved)


def _value_of(saved: SavedResult) -> Any:
    return project_serde().loads_typed((saved.kind, unpack(saved.value)))


def _commit(wanted: SavedResult, run: Run, body: Callable[[], Any]) -> SavedResult:
    connection = connections[options().database]
    held = Run.objects.filter(pk=run.pk, attempt=run.attempt, status=RunStatus.RUNNING)
    if not held.exists():
        raise FenceLost
    with atomic():
        dialects.allow_idle_time(connection, _BODY_IDLE_SECONDS)
        with bridge().inline(), _no_other_database(wanted.function):
            wanted.kind, wanted.value = _serialised(wanted.function, body())
        dialects.allow_idle_time(connection, 0)
        # Locked only now, so that a slow body holds up neither the writer nor a cancel.
        Thread.objects.filter(pk=run.thread_id).lock()
        if not held.select_for_update(no_key=True).values("pk"):
            raise FenceLost
        if first := SavedResult.objects.filter(pk=wanted.pk).first():
            # An earlier try of the node, which had timed out, has got there meanwhile.
            transaction.set_rollback(True)
            return first
        wanted.thread_id = run.thread_id
        wanted.save(force_insert=True)
    return wanted


def _serialised(name: str, result: Any) -> tuple[str, bytes]:
    try:
        kind, data = project_serde().dumps_typed(result)
    except Exception as error:
        advice = "Return what a graph's state could hold, such as a row's key."
        raise OnceError(f"The result of {name} cannot be saved: {error}. {advice}") from error
    return kind, pack(bytes(data))


@contextmanager
def _no_other_database(name: str) -> Iterator[None]:
    def only_read(execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        if str(sql).lstrip().upper().startswith(("INSERT", "UPDATE", "DELETE")):
            alias = rest[-1]["connection"].alias
            raise OnceError(f"{name} writes to the database {alias!r}, which `once` cannot undo.")
        return execute(sql, *rest)

    with ExitStack() as stack:
        for alias in set(connections) - {DEFAULT_DB_ALIAS}:
            stack.enter_context(connections[alias].execute_wrapper(only_read))
        yield
