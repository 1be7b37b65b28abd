"""Removing known credentials, and unmistakable tokens, from text and from errors."""

import re
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from agentseek.core.secrets.known import known_spans
from agentseek.core.secrets.spans import Span, masked

T = TypeVar("T")

_LONGEST_ERROR = 100_000

# Tokens that their issuers have made recognisable, so that they need no name beside them.
_TOKEN = re.compile(
    r"""(?<![\w-])(?:
        (?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-
          |lsv2_|tvly-|gsk_|xai-|pplx-|pypi-AgE|ya29\.)
        # A digit tells a key from a placeholder, such as `sk-your-api-key-goes-here`.
        (?=[\w-]{0,60}\d)(?=[\w-]{0,60}[A-Za-z0-9]{12})[\w-]{20,}
      | (?:hf|npm)_[A-Za-z0-9]{34,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}(?![\w+/])
      # That of one of our own feedback URLs.
      | (?<=/feedback/tokens/)[0-9a-f-]{36}
      | AIza[\w-]{35}(?![\w+/-])
      | eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10,}
      | -----BEGIN[ A-Z]{1,20}PRIVATE\ KEY-----[\s\\]*+[\w+/=]{20}[\w+/=\s\\]*+
        (?:-----END[ A-Z]{1,40}-----)?
    )""",
    re.VERBOSE | re.ASCII,
)


def cleared(value: T) -> T:
    """A copy of a text, or of JSON, with `[hidden]` for each credential. Other objects are kept.

    Clear a text before cutting it short, and in the task of its run, whose values are known there.
    """
    result: Any = value
    if isinstance(value, str):
        result = masked(value, credential_spans(value))
    elif isinstance(value, dict):
        result = {cleared(key): cleared(item) for key, item in value.items()}
    elif isinstance(value, list):
        result = [cleared(item) for item in value]
    elif type(value) is tuple:
        result = tuple(cleared(item) for item in result)
    return cast(T, result)


def credential_spans(text: str) -> list[Span]:
    return [*known_spans(text), *(token.span() for token in _TOKEN.finditer(text))]


def cleared_and_cut(text: str) -> str:
    """For an error's text, which may quote a whole file, and is stored and sent several times."""
    text, half = cleared(text), _LONGEST_ERROR // 2
    if (left_out := len(text) - _LONGEST_ERROR) <= 0:
        return text
    return f"{text[:half]} [{left_out:,} characters left out] {text[-half:]}"


def cleared_traceback(error: BaseException) -> str:
    return cleared_and_cut("".join(traceback.format_exception(error)))


def cleared_error(error: BaseException) -> BaseException:
    """The error, or if it would print a credential, a stand-in that prints the same without it.

    The error itself is never changed: the graph may yet catch it.
    """
    if not credential_spans("".join(traceback.format_exception(error))):
        return error
    return _stand_in(error, {})


def _stand_in(error: BaseException, made: dict[int, BaseException]) -> BaseException:
    if id(error) in made:
        return made[id(error)]
    kind = type(error)
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    if isinstance(error, BaseExceptionGroup):
        inner = [_stand_in(one, made) for one in error.exceptions]
        copy = type(kind.__name__, (BaseExceptionGroup,), names)(cleared(error.message), inner)
    else:
        base = Exception if isinstance(error, Exception) else BaseException
        copy = type(kind.__name__, (base,), names)(cleared(printed(error)))
    made[id(error)] = copy
    copy.__cause__ = error.__cause__ and _stand_in(error.__cause__, made)
    copy.__context__ = error.__context__ and _stand_in(error.__context__, made)
    copy.__suppress_context__ = error.__suppress_context__
    for note in getattr(error, "__notes__", ()):
        copy.add_note(cleared(str(note)))
    return copy.with_traceback(error.__traceback__)


def printed(value: Any, show: Callable[[Any], str] = str) -> str:
    """The value as text, or its type's name if it has no text of its own or fails to give it."""
    # A bare repr could show a client's key or connection string.
    if type(value).__str__ is not object.__str__:
        with suppress(Exception):
            return show(value)
    return f"<{type(value).__name__}>"
