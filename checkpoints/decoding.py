"""Deserialising many checkpoints of one thread, which mostly hold the same messages."""

import copy
from typing import Any

import ormsgpack
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import EXT_PYDANTIC_V2, JsonPlusSerializer

_IMMUTABLE = frozenset((str, int, float, bool, bytes, type(None)))


class HistoryDecoder:
    """Validates each message once, and copies it for the other checkpoints that hold it.

    The first to be returned is the pattern, so decode everything before handing any of it out.
    """

    def __init__(self, serde: SerializerProtocol) -> None:
        self._serde = serde
        self._is_stock = getattr(type(serde), "loads_typed", None) is JsonPlusSerializer.loads_typed
        self._messages: dict[bytes, BaseMessage] = {}

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if not self._is_stock or data[0] != "msgpack":
            return self._serde.loads_typed(data)
        return ormsgpack.unpackb(data[1], ext_hook=self._load, option=ormsgpack.OPT_NON_STR_KEYS)

    def _load(self, code: int, data: bytes) -> Any:
        if code == EXT_PYDANTIC_V2 and (message := self._messages.get(data)) is not None:
            return _clone(message)
        value = self._serde.loads_typed(("msgpack", ormsgpack.packb(ormsgpack.Ext(code, data))))
        if isinstance(value, BaseMessage) and not value.__pydantic_private__:
            self._messages[data] = value
        return value


def _clone(message: BaseMessage) -> BaseMessage:
    """What `model_copy(deep=True)` gives, which is slower than validating again."""
    clone, assign = object.__new__(type(message)), object.__setattr__
    assign(clone, "__dict__", _copy(message.__dict__))
    assign(clone, "__pydantic_extra__", _copy(message.__pydantic_extra__))
    assign(clone, "__pydantic_fields_set__", message.__pydantic_fields_set__.copy())
    assign(clone, "__pydantic_private__", None)
    return clone


def _copy(value: Any) -> Any:
    if type(value) is dict:
        if not value:
            return {}
        return {k: v if type(v) in _IMMUTABLE else _copy(v) for k, v in value.items()}
    if type(value) is list:
        return [_copy(item) for item in value] if value else []
    return value if type(value) in _IMMUTABLE else copy.deepcopy(value)
