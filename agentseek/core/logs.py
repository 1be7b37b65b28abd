"""The form of a log line: it names its run, its thread and chosen headers, and no credential."""

import logging
import warnings
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from types import MappingProxyType
from typing import Any

from agentseek.core.secrets import cleared, cleared_and_cut, cleared_error, cleared_traceback
from agentseek.core.secrets.known import is_serving

log_context: ContextVar[Mapping[str, str]] = ContextVar("log_context", default=MappingProxyType({}))
_CONTROLS = {x: f"\\x{x:02x}" for x in (*range(32), *range(127, 160)) if chr(x) not in "\t\n"}


class ContextFilter(logging.Filter):
    """Sets `record.context`, such as ` [run_id=... thread_id=...]`, or to nothing."""

    def filter(self, record: logging.LogRecord) -> bool:
        pairs = " ".join(f"{name}={value}" for name, value in log_context.get().items())
        record.context = f" [{pairs}]" if pairs else ""
        return True


class Formatter(logging.Formatter):
    """Only a record's first line starts at the margin, so that users' text cannot pass for one."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(cleared(super().format(record)).translate(_CONTROLS).splitlines())

    def formatException(self, ei: Any) -> str:
        return cleared_and_cut(super().formatException(ei))


@cache
def clear_log_records() -> None:
    """Remove credentials from our records, and a run's or a request's, as each is made.

    A filter would not do: a host has handlers of its own, and a graph has loggers of its own.
    """
    make = logging.getLogRecordFactory()

    def make_cleared(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        if is_serving() or str(record.name).partition(".")[0] == "agentseek":
            # A call to a logger must not raise, even for an object that cannot be printed.
            with suppress(Exception):
                _clear_message(record)
            with suppress(Exception):
                _clear_error(record)
        return record

    logging.setLogRecordFactory(make_cleared)


@cache
def clear_warnings() -> None:
    """Remove credentials from the Python warnings of a run or a request, which bypass `logging`.

    Pydantic's quote a run's context when a tool takes a bare `ToolRuntime`.
    """
    as_text = warnings.formatwarning

    def as_cleared_text(*args: Any, **kwargs: Any) -> str:
        text = as_text(*args, **kwargs)
        return cleared(text) if is_serving() else text

    warnings.formatwarning = as_cleared_text


def _clear_message(record: logging.LogRecord) -> None:
    """A record with nothing to hide keeps its template, by which error trackers group."""
    try:
        message = record.getMessage()
    except (TypeError, ValueError, KeyError):
        # The arguments do not fit the template, and `logging` will print both to say so.
        message = f"{record.msg} {record.args!r}"
    if (shown := cleared(message)) == message:
        return
    if record.args and isinstance(record.args, tuple):
        # A formatter may read the arguments themselves, as that of uvicorn's access log does.
        record.args = tuple(map(_cleared_argument, record.args))
        with suppress(TypeError, ValueError):
            if cleared(message := record.getMessage()) == message:
                return
    # structlog's formatter needs its dictionary.
    is_structured = isinstance(record.msg, dict) and not record.args
    record.msg, record.args = cleared(record.msg) if is_structured else shown, ()


def _cleared_argument(value: object) -> object:
    printed = f"{value} {value!r}"
    return value if cleared(printed) == printed else cleared(str(value))


def _clear_error(record: logging.LogRecord) -> None:
    error = record.exc_info[1] if record.exc_info else None
    if error is not None and (shown := cleared_error(error)) is not error:
        record.exc_info = type(shown), shown, shown.__traceback__
        record.exc_text = cleared_traceback(error).rstrip("\n")
