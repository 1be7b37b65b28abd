"""Pydantic's two major versions, and its refusal of `typing.TypedDict` on Python 3.11."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agentseek.core.compat.parts import optional


def is_v1_model(value: Any) -> bool:
    # Importing `pydantic.v1` warns on Python 3.14. A project that has such a model has imported it.
    v1 = sys.modules.get("pydantic.v1")
    return v1 is not None and isinstance(value, v1.BaseModel)


@contextmanager
def standard_typed_dicts() -> Iterator[None]:
    """Let Pydantic describe a `typing.TypedDict`, as it does from Python 3.12 on.

    Pydantic refuses such a class because it could not find the inherited config, which only
    matters for validating.
    """
    module = optional("pydantic._internal._generate_schema:")
    if getattr(module, "_SUPPORTS_TYPEDDICT", True):
        yield
        return
    module._SUPPORTS_TYPEDDICT = True
    try:
        yield
    finally:
        module._SUPPORTS_TYPEDDICT = False
