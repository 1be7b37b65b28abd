"""The form of a log line, which names its run, its thread and chosen request headers."""

import logging
from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType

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
        return "\n  ".join(super().format(record).translate(_CONTROLS).splitlines())
