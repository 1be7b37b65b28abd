"""Looking for a part of a library, saying what to do when it is not there, and patching it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Any

from agentseek.core.errors import ConfigError, Invalid

# While patches are on trial, this holds what takes each back.
_trials: list[ExitStack] = []


def optional(name: str) -> Any:
    """The object at `package.module:attribute`, or None if the installed release has none."""
    try:
        return resolve_name(name)
    except (ImportError, AttributeError):
        return None


def required(distribution: str, name: str) -> Any:
    """The object at `package.module:attribute`. Ask while importing, so that the start fails."""
    try:
        return resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f"{distribution} {version(distribution)} has no {name}, which AgentSeek needs"
            f" ({error}). Upgrade AgentSeek, or install an earlier {distribution}."
        ) from None


def patch(owner: Any, name: str, value: Any) -> None:
    for trial in _trials:
        if name in vars(owner):
            trial.callback(setattr, owner, name, vars(owner)[name])
        else:
            trial.callback(delattr, owner, name)
    setattr(owner, name, value)


def installer(install: Callable[..., None]) -> Callable[..., None]:
    """For a function that calls `patch`, and must do so only once."""

    @cache
    def once(*arguments: Any) -> None:
        install(*arguments)
        for trial in _trials:
            trial.callback(once.cache_clear)

    return once


@contextmanager
def on_trial() -> Iterator[None]:
    """Take back the patches that the block makes."""
    with ExitStack() as trial:
        _trials.append(trial)
        trial.callback(_trials.clear)
        yield


class NotInstalled(Invalid):
    """A request needs a feature that the installed release of a library lacks."""


@dataclass(frozen=True)
class Feature:
    """Something that only newer releases of a library can do."""

    description: str
    distribution: str
    first_version: str
    is_installed: bool

    def require(self) -> None:
        if not self.is_installed:
            raise NotInstalled(
                f"{self.description} needs {self.distribution} {self.first_version} or later."
                f" This server has {version(self.distribution)}."
            )
