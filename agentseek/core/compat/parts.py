"""Looking for a part of a library, and saying what to do when it is not there."""

from dataclasses import dataclass
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Any

from agentseek.core.errors import ConfigError, Invalid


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
