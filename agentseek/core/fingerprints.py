"""A hash of a value that is the same in every process, and after a trip through a checkpoint."""

import json
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from hashlib import sha256
from pathlib import PurePath
from typing import Any
from uuid import UUID

from django.db.models import Model
from langchain_core.messages import BaseMessage
from pydantic import BaseModel

_SAID_BY_TEXT = (bytes, Decimal, UUID, date, time, timedelta, PurePath)


def fingerprint(value: Any) -> str:
    """A row counts by its key. What is not data, such as a client, counts by its class."""
    return sha256(_text(value).encode()).hexdigest()


def likeness(value: Any) -> str:
    """A fingerprint without the ids of messages, which LangGraph makes up as it takes an input."""
    return sha256(_text(value, with_ids=False).encode()).hexdigest()


def _text(value: Any, parents: tuple[int, ...] = (), with_ids: bool = True) -> str:
    if id(value) in parents:
        return "..."
    inner = partial(_text, parents=(*parents, id(value)), with_ids=with_ids)
    if isinstance(value, Enum):
        return inner(value.value)
    if isinstance(value, int) and not isinstance(value, bool):
        # Decimal has no limit on the digits that it prints.
        return str(Decimal(value))
    if value is None or isinstance(value, str | bool | float):
        return json.dumps(value)
    if isinstance(value, _SAID_BY_TEXT):
        return json.dumps(str(value))
    if isinstance(value, Mapping):
        return "{" + ",".join(sorted(map(inner, value.items()))) + "}"
    if isinstance(value, Set):
        return "[" + ",".join(sorted(map(inner, value))) + "]"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(inner, value)) + "]"
    if isinstance(value, Model):
        return inner([value._meta.label, value.pk])
    if isinstance(value, BaseMessage) and not with_ids:
        return inner(dict(value) | {"id": None})
    if isinstance(value, BaseModel):
        return inner(dict(value))
    if is_dataclass(value) and not isinstance(value, type):
        return inner({field.name: getattr(value, field.name) for field in fields(value)})
    return type(value).__qualname__
