"""Putting the run, the thread and chosen request headers on every log line."""

import logging
from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType

log_context: ContextVar[Mapping[str, str]] = ContextVar("log_context", default=MappingProxyType({}))


class ContextFilter(logging.Filter):
    """Sets `record.context`, such as ` [run_id=... thread_id=...]`, or to nothing."""

    def filter(self, record: logging.LogRecord) -> bool:
        pairs = " ".join(f"{name}={value}" for name, value in log_context.get().items())
        record.context = f" [{pairs}]" if pairs else ""
        return True
