"""The `/store` routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from django.http import HttpResponse, HttpResponseBase
from langgraph.store.base import NOT_PROVIDED, InvalidNamespaceError, SearchOp
from ninja import Router

from agentseek.core.auth.refusals import rechecking
from agentseek.core.db.bridge import db
from agentseek.core.errors import Forbidden, Invalid
from agentseek.core.http.lists import reply_list
from agentseek.core.http.responses import Request, no_content, reply
from agentseek.core.http.schemas import Body, validated
from agentseek.store import schemas
from agentseek.store.access import Access
from agentseek.store.namespaces import WILDCARD, Namespace
from agentseek.store.store import DjangoStore, project_store
from agentseek.store.writes import json_copy

router = Router(tags=["Store"])

_AROUND_ITEMS = b'{"items":[%b]}'
# For each action: what checks a handler's changes, and its name for the handler's `namespace`.
_BODIES: dict[str, tuple[type[Body], str]] = {
    "put": (schemas.StorePut, "namespace"),
    "get": (schemas.StoreGet, "namespace"),
    "delete": (schemas.StoreDelete, "namespace"),
    "search": (schemas.StoreSearch, "namespace_prefix"),
    "list_namespaces": (schemas.StoreListNamespaces, "prefix"),
}


@router.put("/store/items", response={204: None})
async def put_item(request: Request, body: schemas.StorePut) -> HttpResponse:
    """Store an item, or replace the one that has its namespace and key."""
    async with _authorized(request, "put", dict(body)) as (store, asked):
        ttl = NOT_PROVIDED if asked["ttl"] is None else asked["ttl"]
        await store.aput(asked["namespace"], asked["key"], asked["value"], asked["index"], ttl=ttl)
    return no_content()


@router.get("/store/items", response=schemas.StoreItem | None)
async def get_item(
    request: Request, key: str, namespace: str = "", refresh_ttl: bool | None = None
) -> HttpResponse:
    """Get an item, or null. `namespace` is its labels, joined by periods."""
    labels = tuple(namespace.split(".")) if namespace else ()
    fields = {"namespace": labels, "key": key, "refresh_ttl": refresh_ttl}
    async with _authorized(request, "get", fields) as (store, asked):
        item = await store.aget(**asked)
    return reply(item and item.dict())


@router.delete("/store/items", response={204: None})
async def delete_item(request: Request, body: schemas.StoreDelete) -> HttpResponse:
    """Delete an item, if it exists."""
    async with _authorized(request, "delete", dict(body)) as (store, asked):
        await store.adelete(**asked)
    return no_content()


@router.post("/store/items/search", response=schemas.StoreItems)
async def search_items(request: Request, body: schemas.StoreSearch) -> HttpResponseBase:
    """Search at and below a namespace: the most similar to `query` first, or else the newest."""
    fields = dict(body)
    fields["namespace"] = fields.pop("namespace_prefix")
    async with _authorized(request, "search", fields) as (store, asked):
        search = _most_similar if asked["query"] and store.embedder else _newest
        return await search(store, asked.pop("namespace"), asked)


@router.post("/store/namespaces", response=schemas.StoreNamespaces)
async def list_namespaces(request: Request, body: schemas.StoreListNamespaces) -> HttpResponse:
    """List the namespaces that hold items. In `prefix` and `suffix`, `*` stands for any label."""
    fields = dict(body)
    fields["namespace"] = fields.pop("prefix")
    async with _authorized(request, "list_namespaces", fields) as (store, asked):
        prefix, user = asked.pop("namespace"), request.auth.user
        # A handler that scopes by identity would let this one user list everybody's namespaces.
        if user and user.identity == WILDCARD and WILDCARD in prefix:
            raise Forbidden("A user whose identity is * may not list namespaces with a wildcard.")
        return reply({"namespaces": await store.alist_namespaces(prefix=prefix, **asked)})


async def _newest(store: DjangoStore, prefix: Namespace, asked: dict[str, Any]) -> HttpResponseBase:
    async def read(offset: int, wanted: int) -> list[dict[str, Any]]:
        piece: dict[str, Any] = asked | {"offset": asked["offset"] + offset, "limit": wanted}
        return [item.dict() for item in await store.asearch(prefix, **piece)]

    return await reply_list(read, asked["limit"], around=_AROUND_ITEMS)


async def _most_similar(
    store: DjangoStore, namespace: Namespace, asked: dict[str, Any]
) -> HttpResponseBase:
    """Ranked once, or the model would be paid to embed the query for each piece of the list."""
    if asked["refresh_ttl"] is None:
        asked["refresh_ttl"] = store.ttl_config["refresh_on_read"]
    ranking = await store.arank(SearchOp(namespace, **asked))

    async def read(offset: int, wanted: int) -> list[dict[str, Any] | None]:
        return [item.dict() if item else None for item in await db(ranking.read, offset, wanted)]

    return await reply_list(read, len(ranking.scores), around=_AROUND_ITEMS)


@asynccontextmanager
async def _authorized(
    request: Request, action: str, fields: dict[str, Any]
) -> AsyncIterator[tuple[DjangoStore, dict[str, Any]]]:
    """The store as far as the caller reaches, and the fields as the auth handler leaves them."""
    value = dict(fields)
    if await request.auth.authorize("store", action, value):
        raise Forbidden(
            "The auth handler returned a filter, but store items have no metadata to filter on."
            ' Add an @auth.on.store handler that checks or rewrites value["namespace"].'
        )
    asked = fields | {"namespace": tuple(fields["namespace"] or ())}
    if request.auth.user is not None:
        model, own_name = _BODIES[action]
        with rechecking("store", action):
            value = json_copy("value", value)
            left = validated(model, value | {own_name: value.get("namespace") or ()})
        asked = {name: getattr(left, own_name if name == "namespace" else name) for name in fields}
    access = Access(request.auth, request.auth.reaches_only_own("store", action))
    try:
        yield project_store().using(lambda: access), asked
    except InvalidNamespaceError as error:
        raise Invalid(str(error)) from None
