"""The bodies of the store's requests and responses."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal

import orjson
from pydantic import AfterValidator, BaseModel, Field

from agentseek.core.http.schemas import MAX_OFFSET, Body, Offset


def _check_returnable(value: dict[str, Any]) -> dict[str, Any]:
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
        # The SDKs read the value with orjson, which also refuses an integer beyond a float's range.
        orjson.loads(text)
    except ValueError:
        kinds = "NaN, infinity, an integer beyond a float's range or half a surrogate pair"
        raise ValueError(f"it holds {kinds}, which a response could not carry") from None
    return value


Labels = tuple[str, ...]
Count = Annotated[int, Field(ge=0, le=MAX_OFFSET)]


class StorePut(Body):
    namespace: Labels
    key: str
    value: Annotated[dict[str, Any], AfterValidator(_check_returnable)]
    index: Literal[False] | list[str] | None = Field(
        None, description="The fields to embed, or false for none. By default, store.index.fields."
    )
    ttl: float | None = Field(None, gt=0, allow_inf_nan=False, description="In minutes.")


class StoreDelete(Body):
    namespace: Labels = ()
    key: str


class StoreGet(StoreDelete):
    refresh_ttl: bool | None = None


class StoreSearch(Body):
    namespace_prefix: Labels = ()
    filter: dict[str, Any] | None = None
    query: str | None = None
    limit: Count = 10
    offset: Offset = 0
    refresh_ttl: bool | None = None


class StoreListNamespaces(Body):
    prefix: Labels | None = None
    suffix: Labels | None = None
    max_depth: Count | None = None
    limit: Count = 100
    offset: Offset = 0


class StoreItem(BaseModel):
    namespace: list[str]
    key: str
    value: dict[str, Any]
    created_at: datetime
    updated_at: datetime


class ScoredStoreItem(StoreItem):
    score: float | None


class StoreItems(BaseModel):
    items: list[ScoredStoreItem]


class StoreNamespaces(BaseModel):
    namespaces: list[list[str]]
