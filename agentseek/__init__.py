"""AgentSeek's public names. Every other module of the distribution is private."""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# `as` tells a type checker that the name is exported.
if TYPE_CHECKING:
    from agentseek.console import register_admin as register_admin
    from agentseek.core.config.file import apply_env as apply_env
    from agentseek.core.config.file import load_config as load_config
    from agentseek.core.errors import Conflict as Conflict
    from agentseek.core.errors import Gone as Gone
    from agentseek.core.errors import Invalid as Invalid
    from agentseek.core.errors import LimitExceeded as LimitExceeded
    from agentseek.core.errors import NotFound as NotFound
    from agentseek.core.errors import Suspended as Suspended
    from agentseek.host import APPS as APPS
    from agentseek.host.owners import user_namespace as user_namespace
    from agentseek.host.python_api import agive_feedback as agive_feedback
    from agentseek.host.python_api import alist_feedback as alist_feedback
    from agentseek.host.python_api import awithdraw_feedback as awithdraw_feedback
    from agentseek.host.python_api import cancel_run as cancel_run
    from agentseek.host.python_api import delete_thread as delete_thread
    from agentseek.host.python_api import erase_user as erase_user
    from agentseek.host.python_api import give_feedback as give_feedback
    from agentseek.host.python_api import list_feedback as list_feedback
    from agentseek.host.python_api import resume_run as resume_run
    from agentseek.host.python_api import send_event as send_event
    from agentseek.host.python_api import set_limits as set_limits
    from agentseek.host.python_api import start_run as start_run
    from agentseek.host.python_api import suspend_tenant as suspend_tenant
    from agentseek.host.python_api import withdraw_feedback as withdraw_feedback
    from agentseek.host.router import DatabaseRouter as DatabaseRouter
    from agentseek.host.sessions import session_auth as session_auth
    from agentseek.process.launch import run_server as run_server
    from agentseek.process.launch import wrap_asgi as wrap_asgi
    from checkpoints.saver import DjangoSaver as DjangoSaver
    from runs.models import Run as Run
    from runs.once.errors import OnceError as OnceError
    from runs.once.public import idempotency_key as idempotency_key
    from runs.once.public import once as once
    from runs.signals import run_ended as run_ended
    from runs.signals import run_paused as run_paused
    from runs.waits.public import ask as ask
    from runs.waits.public import sleep as sleep
    from runs.waits.public import wait_for_event as wait_for_event
    from threads.models import Thread as Thread
else:
    # Each name above is imported on first use: most need Django to be set up, and some set it up.
    _HOMES = {
        alias.name: node.module
        for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'agentseek' has no attribute {name!r}")
        if _HOMES[name] == "agentseek.host.python_api" and not _are_models_loaded():
            # A unit test may import a graph file that names these. Only a call needs the models.
            return lambda *args, **kwargs: _load(name)(*args, **kwargs)
        return _load(name)

    def _load(name: str) -> Any:
        return getattr(import_module(_HOMES[name]), name)

    def _are_models_loaded() -> bool:
        return import_module("django.apps").apps.models_ready
