"""Values to JSON and back. Whatever a graph holds, `dumps` gives valid JSON."""

import base64
import dataclasses
import json
import math
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from typing import IO, Any

import orjson
from langchain_core.messages import BaseMessage
from langgraph.types import Send

from agentseek.core.compat.pydantic import is_v1_model
from agentseek.core.errors import Invalid
from agentseek.core.secrets import cleared_and_cut, printed

MAX_DEPTH = 100
SURROGATE = re.compile("[\ud800-\udfff]")

# A dataclass is passed to `_simplify`, since one of Pydantic's may mask or exclude fields.
_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
_UNSEARCHABLE = re.compile("[\0\ud800-\udfff]")
_ORJSON_DEPTH = 250


class Public:
    """An object that shows only part of itself in JSON."""

    def public(self) -> Any:
        raise NotImplementedError


def dumps(value: Any) -> bytes:
    """NaN and infinity become null, bytes base64, sets lists, half a surrogate pair U+FFFD.

    An integer beyond a float's range becomes a string of its digits: the SDKs cannot parse it.
    """
    try:
        return orjson.dumps(value, _simplify, _OPTIONS)
    except TypeError:
        return orjson.dumps(_tame(value, ()), _simplify, _OPTIONS)


def write_json(file: IO[bytes], value: Any) -> None:
    """For JSON too large for memory: an iterator becomes a list, written an item at a time."""
    if isinstance(value, Iterator):
        file.write(b"[")
        for position, item in enumerate(value):
            file.write(b"," * bool(position))
            write_json(file, item)
        file.write(b"]")
    elif isinstance(value, dict) and any(isinstance(x, Iterator) for x in value.values()):
        for position, (key, item) in enumerate(value.items()):
            file.write(b"%b%b:" % (b"," if position else b"{", dumps(key)))
            write_json(file, item)
        file.write(b"}")
    else:
        file.write(dumps(value))


def jsonable(value: Any) -> Any:
    """The value as a client would read it."""
    return json.loads(dumps(value))


def searchable(value: Any) -> Any:
    """A copy that a JSON column accepts on every database. It is for searching, not reading."""
    text = dumps(value)
    return _replace(json.loads(text), _UNSEARCHABLE) if b"\\u0000" in text else json.loads(text)


def column_text(text: str) -> str:
    """The text without the characters that a text column refuses."""
    return _UNSEARCHABLE.sub("\ufffd", text)


def replace_surrogates(value: Any) -> Any:
    """Parsed JSON with each half of a surrogate pair replaced, since UTF-8 cannot carry one."""
    return _replace(value, SURROGATE)


def parse_body(body: bytes) -> Any:
    """Parse a request. Unlike orjson, `json` keeps huge integers exact and accepts NaN."""
    too_deep = Invalid(f"The body is nested more than {MAX_DEPTH} levels deep.")
    try:
        value = json.loads(body)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Invalid(f"The body is not valid JSON: {error}") from None
    if body.count(b"{") + body.count(b"[") > MAX_DEPTH and _depth(value) > MAX_DEPTH:
        raise too_deep
    return value


def describe_error(error: BaseException) -> dict[str, str]:
    """The name of the error's type, and its message, without credentials."""
    described = _error_json(error)
    return described | {"message": cleared_and_cut(described["message"])}


def _error_json(error: BaseException) -> dict[str, str]:
    """A wrapper, such as a task group's, is described by what went wrong inside it."""
    first, *others = causes_of(error)
    more = "".join(f"; also {type(other).__name__}: {printed(other)}" for other in others[:3])
    return {"error": type(first).__name__, "message": printed(first) + more}


def causes_of(error: BaseException) -> list[BaseException]:
    """The errors inside a group or behind a retry library's wrapper. Else the error itself."""
    if isinstance(error, BaseExceptionGroup):
        found = [cause for inner in error.exceptions for cause in causes_of(inner)]
        # The tasks beside the one that failed are cancelled, which explains nothing.
        return [cause for cause in found if isinstance(cause, Exception)] or found
    if type(error).__name__ == "RetryError" and error.__cause__:
        return causes_of(error.__cause__)
    return [error]


def is_beyond_floats(number: int) -> bool:
    return abs(number) > sys.float_info.max


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
    return depth


def _replace(value: Any, characters: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        return value if value.isascii() and "\0" not in value else characters.sub("\ufffd", value)
    if isinstance(value, dict):
        return {_replace(k, characters): _replace(v, characters) for k, v in value.items()}
    if isinstance(value, list):
        return [_replace(item, characters) for item in value]
    return value


def _simplify(value: Any) -> Any:
    """One step from an object that orjson does not know towards plain JSON. It never raises."""
    try:
        return _json_form(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _json_form(value: Any) -> Any:
    if isinstance(value, BaseMessage) and type(value).__module__.startswith("langchain_core."):
        # The same as model_dump(), whose copying would be most of the cost of a token.
        extra = value.__pydantic_extra__
        return value.__dict__ | extra if extra else value.__dict__
    if isinstance(value, Public):
        return value.public()
    if hasattr(type(value), "__pydantic_serializer__"):
        return _model_json(value)
    if is_v1_model(value):
        return json.loads(value.json(encoder=partial(_v1_json, value.__json_encoder__)))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.name[0] != "_"]
        return {name: getattr(value, name) for name in names}
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, Set | deque | tuple | range):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, BaseException):
        # An error that a graph keeps in its state is part of its output, and is not cleared.
        return _error_json(value)
    if isinstance(value, Send):
        return {"node": value.node, "input": value.arg}
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        # orjson's own option for these would import NumPy into every process.
        return value.tolist()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, float):
        return float(value)
    return printed(value)


def _model_json(model: Any) -> Any:
    """The model as `model_dump_json` gives it. A field that cannot be written spoils no other."""
    serializer = type(model).__pydantic_serializer__
    dump = partial(serializer.to_python, model, mode="json", fallback=jsonable, warnings=False)
    with suppress(Exception):
        return dump()
    shown: dict[str, Any] = {}
    for name, value in vars(model).items():
        try:
            shown |= dump(include={name})
        except Exception:
            # A serializer that has failed may be the one that masks the value.
            shown[name] = f"<{type(value).__name__}>" if _has_serializer(model, name) else value
    return shown


def _has_serializer(model: Any, name: str) -> bool:
    declared, field = model.__pydantic_decorators__, model.__pydantic_fields__.get(name)
    named = {x for one in declared.field_serializers.values() for x in one.info.fields}
    is_annotated = field is not None and "Serializer" in f"{field.annotation}{field.metadata}"
    return bool(declared.model_serializers or named & {name, "*"} or is_annotated)


def _v1_json(own_encoder: Callable[[Any], Any], value: Any) -> Any:
    try:
        return own_encoder(value)
    except (TypeError, ValueError):
        return jsonable(value)


def _tame(value: Any, parents: tuple[int, ...]) -> Any:
    """The slow path: rebuild a value without whatever made orjson refuse it."""
    if isinstance(value, str):
        return SURROGATE.sub("\ufffd", value)
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        # Decimal has no limit on the digits that it prints.
        digits = str(Decimal(value))
        return digits if is_beyond_floats(value) else orjson.Fragment(digits)
    if id(value) in parents or len(parents) >= _ORJSON_DEPTH:
        return None
    parents = (*parents, id(value))
    if isinstance(value, dict):
        return {_tame_key(key): _tame(item, parents) for key, item in value.items()}
    if isinstance(value, list) or type(value) is tuple:
        return [_tame(item, parents) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    try:
        return orjson.Fragment(orjson.dumps(value, None, _OPTIONS))
    except TypeError:
        return _tame(_simplify(value), parents)


def _tame_key(key: Any) -> str:
    text = orjson.dumps(_tame(key, ())).decode()
    return json.loads(text) if text.startswith('"') else text
