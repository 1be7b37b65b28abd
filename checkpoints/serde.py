"""The serializer that `checkpointer.serde` in `langgraph.json` describes."""

import copy
import dataclasses
from collections import deque
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.jsonplus import EXT_CONSTRUCTOR_POS_ARGS, JsonPlusSerializer
from langgraph.types import Send
from pydantic import BaseModel

from agentseek.core.compat.checkpoint import MSGPACK_ALLOWLIST
from agentseek.core.compat.parts import NotInstalled
from agentseek.core.config.file import Serde
from agentseek.core.config.project import project
from agentseek.core.encoding import SURROGATE
from agentseek.core.lifetime import per_runtime

_INT = ("builtins", "int")


class TolerantSerializer(JsonPlusSerializer):
    """Takes whatever a JSON request can hold, even where pickle is not allowed."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        try:
            return super().dumps_typed(obj)
        except (ormsgpack.MsgpackEncodeError, UnicodeError):
            return super().dumps_typed(_packable(obj))


def _packable(value: Any) -> Any:
    """A copy with huge integers as calls of `int`, and no half of a surrogate pair in a key."""
    if type(value) is int and not -(2**63) <= value < 2**64:
        return ormsgpack.Ext(EXT_CONSTRUCTOR_POS_ARGS, ormsgpack.packb((*_INT, (hex(value), 16))))
    if type(value) is str:
        return SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {_packable(key): _packable(item) for key, item in value.items()}
    if type(value) in (list, tuple, set, frozenset, deque):
        return type(value)(map(_packable, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_packable, value))
    if isinstance(value, BaseModel):
        return value.model_copy(update={name: _packable(item) for name, item in value})
    if isinstance(value, Send):
        names = ["arg"]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        return value
    clone = copy.copy(value)
    for name in names:
        object.__setattr__(clone, name, _packable(getattr(value, name)))
    return clone


def serde_for(config: Serde, **extra: Any) -> JsonPlusSerializer:
    # A list that is not given is left to LangGraph, which then obeys LANGGRAPH_STRICT_MSGPACK.
    lists: dict[str, Any] = {}
    for name in {"allowed_json_modules", "allowed_msgpack_modules"} & config.model_fields_set:
        modules = getattr(config, name)
        lists[name] = [tuple(x) for x in modules] if isinstance(modules, list) else modules
    has_allowlist = MSGPACK_ALLOWLIST.is_installed
    if not has_allowlist and lists.pop("allowed_msgpack_modules", True) is not True:
        MSGPACK_ALLOWLIST.require()
    serde = TolerantSerializer(pickle_fallback=config.pickle_fallback, **lists, **extra)
    return serde.with_msgpack_allowlist([_INT]) if has_allowlist else serde


@per_runtime
def project_serde() -> JsonPlusSerializer:
    try:
        return serde_for(project().checkpointer.serde)
    except NotInstalled as error:
        raise project().error("checkpointer.serde.allowed_msgpack_modules", error) from None
