"""Loading each stored message once, although every later checkpoint of its thread repeats it."""

from operator import itemgetter
from typing import Any

import ormsgpack
from cachetools import FIFOCache
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

_BUDGET_BYTES = 8 * 1024 * 1024


class Fields(dict[str, Any]):
    """The fields of one of LangChain's messages, which are also its JSON form."""


class SharedMessages:
    """A serializer that gives each message as its `Fields`, and equal ones as the same object.

    So nobody may change them. The saver's own cache must copy each, which is most of a read.
    """

    def __init__(self, serde: SerializerProtocol) -> None:
        self._serde = serde
        self._known = FIFOCache[bytes, tuple[Fields, int]](_BUDGET_BYTES, itemgetter(1))

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self._serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] != "msgpack":
            return self._serde.loads_typed(data)
        return ormsgpack.unpackb(data[1], ext_hook=self._load, option=ormsgpack.OPT_NON_STR_KEYS)

    def _load(self, code: int, data: bytes) -> Any:
        try:
            return self._known[data][0]
        except KeyError:
            value = self._serde.loads_typed(("msgpack", ormsgpack.packb(ormsgpack.Ext(code, data))))
        if not isinstance(value, BaseMessage):
            return value
        fields = Fields(vars(value))
        if len(data) <= _BUDGET_BYTES:
            self._known[data] = fields, len(data)
        return fields
