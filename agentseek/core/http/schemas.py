"""Field types that every app's requests share. They refuse what a column could not keep."""

import math
from decimal import Decimal
from itertools import islice
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    GetCoreSchemaHandler,
    ValidationError,
    model_validator,
)

from agentseek.core.encoding import column_text, is_beyond_floats, replace_surrogates, searchable
from agentseek.core.errors import Invalid, RequestError, first_problem

M = TypeVar("M", bound=BaseModel)

MAX_OFFSET = 2**31 - 1


def validated(model: type[M], data: Any, refusal: type[RequestError] = Invalid) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise refusal(first_problem(error)) from None


def check_storable(value: Any) -> Any:
    """Raise ValueError unless a text or JSON column gives this value back exactly."""
    if isinstance(value, str):
        if column_text(value) != value:
            raise ValueError("it holds NUL or half a surrogate pair, which cannot be stored here")
    elif isinstance(value, float):
        # Postgres reads a float's digits as a decimal, and returns a large one as an integer.
        if not math.isfinite(value) or (abs(value) > 2**53 and Decimal(repr(value)) != value):
            raise ValueError(f"the number {value} cannot be stored exactly here")
    elif isinstance(value, int):
        if is_beyond_floats(value):
            raise ValueError("it holds an integer beyond a float's range, which SDKs cannot read")
    elif isinstance(value, dict):
        check_storable([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            check_storable(item)
    return value


def stamped_metadata(value: dict[str, Any]) -> dict[str, Any]:
    """The metadata in an auth handler's `value`, with whatever the handler added to it."""
    return searchable(value["metadata"]) if value.get("metadata") else {}


Text = Annotated[str, AfterValidator(check_storable)]
Name = Annotated[str, Field(max_length=255), AfterValidator(check_storable)]
Metadata = Annotated[dict[str, Any], AfterValidator(check_storable)]
GraphValue = Annotated[Any, AfterValidator(replace_surrogates)]
GraphDict = Annotated[dict[str, Any], AfterValidator(replace_surrogates)]
Limit = Annotated[int, Field(ge=1, le=1000)]
Offset = Annotated[int, Field(ge=0, le=MAX_OFFSET)]
SortOrder = Literal["asc", "desc"]
IfExists = Literal["raise", "do_nothing"]


def _stop_at_first_wrong_item(schema: Any) -> None:
    """Else a list of a million wrong items makes a million errors, which take gigabytes."""
    if isinstance(schema, dict):
        if "items_schema" in schema:
            schema["fail_fast"] = True
        schema = list(schema.values())
    for part in schema if isinstance(schema, list | tuple) else ():
        _stop_at_first_wrong_item(part)


class Body(BaseModel):
    """A request body. Unknown fields are ignored, and null means the default, as SDKs expect."""

    # The fields in which null is a value.
    keeps_null: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        given = ((key, x) for key, x in data.items() if x is not None or key in cls.keeps_null)
        # Each forbidden field makes an error, and among this many fields there is one.
        is_closed = cls.model_config.get("extra") == "forbid"
        return dict(islice(given, len(cls.model_fields) + 1) if is_closed else given)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        _stop_at_first_wrong_item(schema := handler(source))
        return schema


class Page(Body):
    limit: Limit = 10
    offset: Offset = 0
