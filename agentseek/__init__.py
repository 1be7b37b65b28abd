"""AgentSeek's public names. Every other module of the distribution is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentseek.core.config import apply_env, load_config
    from agentseek.launch import run_server
    from checkpoints.saver import DjangoSaver

# Imported on first use: most of them need Django to be set up, and some set it up themselves.
_HOMES = {
    "DjangoSaver": "checkpoints.saver",
    "apply_env": "agentseek.core.config",
    "load_config": "agentseek.core.config",
    "run_server": "agentseek.launch",
}

__all__ = ["DjangoSaver", "apply_env", "load_config", "run_server"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'agentseek' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
