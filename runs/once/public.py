"""`once` and `idempotency_key`, as a graph file imports them.

A unit test or a notebook imports that file without Django's settings, so this module imports no
model. There, nothing replays a run, and each call is a new one.
"""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any, ParamSpec
from uuid import uuid4

from django.apps import apps
from langgraph.config import get_config

from agentseek.core.contexts import is_async
from agentseek.core.fingerprints import fingerprint

P = ParamSpec("P")


def once(function: Callable[P, Any]) -> Callable[P, Any]:
    """When its node runs again, a call returns the saved result and the function does not run.

    In async code, await the call.
    """
    kinds = (inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction)
    if any(is_kind(function) for is_kind in kinds):
        raise TypeError("`once` takes a plain `def` function, which async code can then await.")
    name, signature = function.__qualname__, inspect.signature(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        body = partial(function, *args, **kwargs)
        if not _is_installed():
            return asyncio.to_thread(body) if is_async() else body()
        from runs.once.calls import call_once

        return call_once(name, signature.bind(*args, **kwargs).arguments, body)

    return call


def idempotency_key(name: object = None) -> str:
    """A key for an outside service: the same on each replay of this call, and on no other call.

    With a name, such as an order's id, the call is known by that and not by its order.
    """
    if _is_installed():
        from runs.once.naming import key_of_call

        return key_of_call(name)
    if name is not None:
        # Outside a graph there is no config. Inside, the namespace holds the task's own id.
        with suppress(RuntimeError, KeyError):
            return fingerprint([get_config()["configurable"]["checkpoint_ns"], name])[:32]
    return uuid4().hex


def _is_installed() -> bool:
    """Where AgentSeek is, a call outside a run is a mistake: its caller counts on the promise."""
    return apps.apps_ready and apps.is_installed("runs")
