"""Choosing the operating-system threads on which `sync_to_async` runs the ORM's async calls."""

from collections.abc import MutableMapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

from asgiref.sync import ThreadSensitiveContext

from agentseek.core.compat.parts import required

# The context that `sync_to_async` is in, and the executor that it uses in each context.
current_context: ContextVar[ThreadSensitiveContext] = required(
    "asgiref", "asgiref.sync:SyncToAsync.thread_sensitive_context"
)
executors: MutableMapping[ThreadSensitiveContext, ThreadPoolExecutor] = required(
    "asgiref", "asgiref.sync:SyncToAsync.context_to_thread_executor"
)
