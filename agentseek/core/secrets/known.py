"""The credentials whose values we know: the environment's, and the current run's or request's."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from agentseek.core.config.project import chosen_project
from agentseek.core.contexts import setting
from agentseek.core.secrets.named import SCHEME, address_spans
from agentseek.core.secrets.names import holds_credential
from agentseek.core.secrets.spans import MASK, Span
from agentseek.core.secrets.spellings import Spellings

# A shorter value would also be found in text that has nothing to do with it.
_SHORTEST = 8
# These variables are named like credentials, and hold paths, which a traceback needs.
_PATHS = ("PWD", "OLDPWD", "GOOGLE_APPLICATION_CREDENTIALS")
# A cookie header, or a list of keys, holds several credentials.
_PART = re.compile(r"[^\s,;:=\"']+")


class _Known:
    """The credentials in some settings. Found late, so a run that reports nothing pays nothing."""

    def __init__(self, settings: object) -> None:
        self._settings = settings

    @cached_property
    def spellings(self) -> Spellings:
        values = {value.strip() for value in _credentials_in(self._settings)} - {MASK}
        return Spellings(value for value in values if len(value) >= _SHORTEST)


_current: ContextVar[tuple[_Known, ...]] = ContextVar("known_credentials", default=())
# The variables and the project as they were last seen, and the credentials among them.
_environment: tuple[dict[Any, Any], object, _Known] = ({}, None, _Known({}))


def set_known(*settings: object) -> None:
    """For the rest of this task, and what it starts: the mappings that hold its credentials."""
    _current.set((_Known(settings),))


def also_known(*settings: object) -> AbstractContextManager[None]:
    """As `set_known`, for the length of a block, and beside the credentials known already."""
    return setting(_current, (*_current.get(), _Known(settings)))


def is_serving() -> bool:
    """Whether this is a run's or a request's code, and not a host project's own."""
    return bool(_current.get())


def known_spans(text: str) -> Iterator[Span]:
    for known in (_of_environment(), *_current.get()):
        yield from known.spellings.spans(text)


def _of_environment() -> _Known:
    """A project may set variables at any time, for example with `load_dotenv`."""
    global _environment
    # Comparing the undecoded variables is a hundred times quicker, and each log line does it.
    variables = getattr(os.environ, "_data", os.environ)
    seen, config, known = _environment
    if variables != seen or chosen_project() is not config:
        seen = dict(variables)
        known = _Known({name: x for name, x in os.environ.copy().items() if name not in _PATHS})
        _environment = seen, chosen_project(), known
    return known


def _credentials_in(settings: object) -> Iterator[str]:
    # Each value comes with whether a credential's name is above it.
    waiting: list[tuple[Any, bool]] = [(settings, False)]
    # A graph may have changed what it was given, even into a cycle.
    seen: set[tuple[int, bool]] = set()
    while waiting:
        value, is_named = waiting.pop()
        if isinstance(value, str):
            yield from _with_parts(value) if is_named else _in_address(value)
        elif (id(value), is_named) not in seen:
            seen.add((id(value), is_named))
            if isinstance(value, list | tuple):
                waiting += [(item, is_named) for item in value]
            elif callable(getattr(type(value), "items", None)):
                # A dictionary, a user or a request's headers.
                pairs = list(value.items())
                waiting += [(x, is_named or holds_credential(str(name), x)) for name, x in pairs]


def _with_parts(value: str) -> Iterator[str]:
    scheme = SCHEME.match(value)
    yield value[scheme.end() :] if scheme else value
    # Without a digit, a part is more likely a cookie's name, or a word of a passphrase.
    yield from (part for part in _PART.findall(value) if re.search(r"\d", part))
    yield from _in_address(value)


def _in_address(value: str) -> Iterator[str]:
    for start, end in address_spans(value):
        yield from (value[start:end], unquote(value[start:end]))
