"""AgentSeek's public names. Every other module of the distribution is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentseek.console import register as register_admin
    from agentseek.core.config.file import apply_env, load_config
    from agentseek.core.errors import Conflict, Gone, Invalid, LimitExceeded, NotFound, Suspended
    from agentseek.host import APPS
    from agentseek.host.owners import user_namespace
    from agentseek.host.python_api import (
        cancel_run,
        delete_thread,
        erase_user,
        resume_run,
        set_limits,
        start_run,
        suspend_tenant,
    )
    from agentseek.host.router import DatabaseRouter
    from agentseek.host.sessions import session_auth
    from agentseek.process.launch import run_server, wrap_asgi
    from checkpoints.saver import DjangoSaver
    from runs.models import Run
    from runs.once.calls import once
    from runs.once.errors import OnceError
    from runs.once.naming import idempotency_key
    from runs.signals import run_ended, run_paused
    from threads.models import Thread

# Imported on first use: most of them need Django to be set up, and some set it up themselves.
_HOMES = {
    "APPS": "agentseek.host",
    "Conflict": "agentseek.core.errors",
    "DatabaseRouter": "agentseek.host.router",
    "DjangoSaver": "checkpoints.saver",
    "Gone": "agentseek.core.errors",
    "Invalid": "agentseek.core.errors",
    "LimitExceeded": "agentseek.core.errors",
    "NotFound": "agentseek.core.errors",
    "OnceError": "runs.once.errors",
    "Run": "runs.models",
    "Suspended": "agentseek.core.errors",
    "Thread": "threads.models",
    "apply_env": "agentseek.core.config.file",
    "cancel_run": "agentseek.host.python_api",
    "delete_thread": "agentseek.host.python_api",
    "erase_user": "agentseek.host.python_api",
    "idempotency_key": "runs.once.naming",
    "load_config": "agentseek.core.config.file",
    "once": "runs.once.calls",
    "register_admin": "agentseek.console:register",
    "resume_run": "agentseek.host.python_api",
    "run_ended": "runs.signals",
    "run_paused": "runs.signals",
    "run_server": "agentseek.process.launch",
    "session_auth": "agentseek.host.sessions",
    "set_limits": "agentseek.host.python_api",
    "start_run": "agentseek.host.python_api",
    "suspend_tenant": "agentseek.host.python_api",
    "user_namespace": "agentseek.host.owners",
    "wrap_asgi": "agentseek.process.launch",
}

__all__ = [
    "APPS",
    "Conflict",
    "DatabaseRouter",
    "DjangoSaver",
    "Gone",
    "Invalid",
    "LimitExceeded",
    "NotFound",
    "OnceError",
    "Run",
    "Suspended",
    "Thread",
    "apply_env",
    "cancel_run",
    "delete_thread",
    "erase_user",
    "idempotency_key",
    "load_config",
    "once",
    "register_admin",
    "resume_run",
    "run_ended",
    "run_paused",
    "run_server",
    "session_auth",
    "set_limits",
    "start_run",
    "suspend_tenant",
    "user_namespace",
    "wrap_asgi",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'agentseek' has no attribute {name!r}")
    module, _, own_name = _HOMES[name].partition(":")
    return getattr(import_module(module), own_name or name)
