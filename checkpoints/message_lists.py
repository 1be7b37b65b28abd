"""Serialising and loading lists of messages, without doing it again for those seen lately.

A checkpoint holds the whole chat, and Pydantic's work on each message is most of what that costs.
"""

import copy
import threading
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

import ormsgpack
from cachetools import FIFOCache
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from checkpoints.serde import TolerantSerializer

_BUDGET_BYTES = 6 * 1024 * 1024
_FEW = 4
_IMMUTABLE = frozenset((str, int, float, bool, bytes, type(None)))
_STOCK = (JsonPlusSerializer.dumps_typed, TolerantSerializer.dumps_typed)
# With these, whatever is not plain data is refused, where it would look the same as a plain value.
ONLY_PLAIN = (
    ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_UUID
)


class MessageLists:
    """A message is known by its contents, since a node may change one in place."""

    def __init__(self) -> None:
        # Unlike an LRU cache, these are read without a lock. A message is kept with its size.
        self._encoded = FIFOCache[Hashable, Any](_BUDGET_BYTES, len)
        self._decoded = FIFOCache[Hashable, Any](_BUDGET_BYTES, itemgetter(1))
        self._lock = threading.Lock()

    def dump(self, serde: SerializerProtocol, value: Any) -> tuple[str, bytes]:
        """The same bytes as `serde.dumps_typed` gives."""
        is_stock = getattr(type(serde), "dumps_typed", None) in _STOCK
        if is_stock and type(value) is list and len(value) > _FEW and _is_usual(value[0]):
            items = [self._dump_item(serde, item) for item in value]
            if all(items):
                # The array's header, from one of as many nulls.
                header = ormsgpack.packb([None] * len(value))[: -len(value)]
                return "msgpack", b"".join([header, *items])
        return serde.dumps_typed(value)

    def load(self, serde: SerializerProtocol, stored: tuple[str, bytes]) -> Any:
        """The same as `serde.loads_typed` gives, in objects that nobody else has."""
        is_stock = getattr(type(serde), "loads_typed", None) is JsonPlusSerializer.loads_typed
        if not (is_stock and isinstance(serde, Hashable)) or stored[0] != "msgpack":
            return serde.loads_typed(stored)
        hook = partial(self._load_item, serde)
        return ormsgpack.unpackb(stored[1], ext_hook=hook, option=ormsgpack.OPT_NON_STR_KEYS)

    def _dump_item(self, serde: SerializerProtocol, item: Any) -> bytes:
        """Empty if msgpack cannot hold the item."""
        key = _contents_of(item)
        if known := _find(self._encoded, key):
            return known
        kind, data = serde.dumps_typed(item)
        if key and kind == "msgpack":
            self._keep(self._encoded, key, data)
        return data if kind == "msgpack" else b""

    def _load_item(self, serde: Any, code: int, data: bytes) -> Any:
        # With the serializer, since each has its own list of the classes that it may load.
        if known := _find(self._decoded, (serde, code, data)):
            return _clone(known[0])
        value = serde.loads_typed(("msgpack", ormsgpack.packb(ormsgpack.Ext(code, data))))
        if _contents_of(value) and not value.__pydantic_private__:
            self._keep(self._decoded, (serde, code, data), (_clone(value), len(data)))
        return value

    def _keep(self, cache: FIFOCache[Hashable, Any], key: Hashable, value: Any) -> None:
        # The cache refuses a value that is larger than its budget.
        with self._lock, suppress(ValueError):
            cache[key] = value


def _find(cache: FIFOCache[Hashable, Any], key: Hashable) -> Any:
    """`cache.get` looks twice, and another operating-system thread may evict in between."""
    try:
        return cache[key]
    except KeyError:
        return None


def _is_usual(item: Any) -> bool:
    return isinstance(item, BaseMessage) and type(item).__module__.startswith("langchain_core.")


def _contents_of(item: Any) -> tuple[type, bytes] | None:
    if not _is_usual(item):
        return None
    try:
        return type(item), ormsgpack.packb([vars(item), item.model_extra], option=ONLY_PLAIN)
    except TypeError:
        return None


def plain_size(item: Any) -> int:
    """The bytes of one of LangChain's own messages that holds only plain data, and otherwise 0."""
    contents = _contents_of(item)
    return len(contents[1]) if contents else 0


def _clone(message: BaseMessage) -> BaseMessage:
    """What `model_copy(deep=True)` gives, which is slower than validating again."""
    clone, assign = object.__new__(type(message)), object.__setattr__
    assign(clone, "__dict__", copy_of(message.__dict__))
    assign(clone, "__pydantic_extra__", copy_of(message.__pydantic_extra__))
    assign(clone, "__pydantic_fields_set__", message.__pydantic_fields_set__.copy())
    assign(clone, "__pydantic_private__", None)
    return clone


def copy_of(value: Any) -> Any:
    if type(value) is dict:
        if not value:
            return {}
        return {k: v if type(v) in _IMMUTABLE else copy_of(v) for k, v in value.items()}
    if type(value) is list:
        return [copy_of(item) for item in value] if value else []
    return value if type(value) in _IMMUTABLE else copy.deepcopy(value)


message_lists = MessageLists()
