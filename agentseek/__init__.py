"""AgentSeek's public names. Every other module of the distribution is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentseek.console import register as register_admin
    from agentseek.core.config import apply_env, load_config
    from agentseek.core.errors import Conflict, Invalid, NotFound
    from agentseek.host import APPS, wrap_asgi
    from agentseek.host.calls import cancel_run, erase_user, resume_run, start_run
    from agentseek.host.owners import user_namespace
    from agentseek.host.router import DatabaseRouter
    from agentseek.host.sessions import session_auth
    from agentseek.launch import run_server
    from checkpoints.saver import DjangoSaver
    from runs.models import Run
    from runs.signals import run_ended, run_paused
    from threads.models import Thread

# Imported on first use: most of them need Django to be set up, and some set it up themselves.
_HOMES = {
    "APPS": "agentseek.host",
    "Conflict": "agentseek.core.errors",
    "DatabaseRouter": "agentseek.host.router",
    "DjangoSaver": "checkpoints.saver",
    "Invalid": "agentseek.core.errors",
    "NotFound": "agentseek.core.errors",
    "Run": "runs.models",
    "Thread": "threads.models",
    "apply_env": "agentseek.core.config",
    "cancel_run": "agentseek.host.calls",
    "erase_user": "agentseek.host.calls",
    "load_config": "agentseek.core.config",
    "register_admin": "agentseek.console:register",
    "resume_run": "agentseek.host.calls",
    "run_ended": "runs.signals",
    "run_paused": "runs.signals",
    "run_server": "agentseek.launch",
    "session_auth": "agentseek.host.sessions",
    "start_run": "agentseek.host.calls",
    "user_namespace": "agentseek.host.owners",
    "wrap_asgi": "agentseek.host",
}

__all__ = [
    "APPS",
    "Conflict",
    "DatabaseRouter",
    "DjangoSaver",
    "Invalid",
    "NotFound",
    "Run",
    "Thread",
    "apply_env",
    "cancel_run",
    "erase_user",
    "load_config",
    "register_admin",
    "resume_run",
    "run_ended",
    "run_paused",
    "run_server",
    "session_auth",
    "start_run",
    "user_namespace",
    "wrap_asgi",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'agentseek' has no attribute {name!r}")
    module, _, own_name = _HOMES[name].partition(":")
    return getattr(import_module(module), own_name or name)
