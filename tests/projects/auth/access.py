"""A token is `Bearer NAME:SECRET`. A few names make the handlers show what they were given."""

import itertools
import json
from dataclasses import dataclass

from langgraph_sdk import Auth

auth = Auth()
calls = itertools.count()


@dataclass
class Account:
    identity: str
    org: str


@auth.authenticate
async def authenticate(
    request, path, method, path_params, query_params, headers, authorization, body
):
    if authorization is None:
        raise Auth.exceptions.HTTPException(
            detail="No token.", headers={"WWW-Authenticate": "Bearer"}
        )
    name = authorization.removeprefix("Bearer ").partition(":")[0]
    if name == "echo":
        given = {
            "request": [request.url.path, await request.json()],
            "path": path,
            "method": method,
            "path_params": path_params,
            "query_params": dict(query_params),
            "headers": headers[b"x-probe"].decode(),
            "authorization": authorization,
            "body": body,
        }
        raise Auth.exceptions.HTTPException(418, json.dumps(given))
    if name == "malformed":
        raise ValueError("That is no token.")
    if name == "crash":
        raise KeyError(authorization)
    forms = {"text": "text", "object": Account("object", "acme"), "nothing": None}
    forms["guest"] = {"identity": "guest", "is_authenticated": False}
    user = {"identity": name, "org": "acme", "token": authorization, "call": next(calls)}
    user |= {"permissions": ["read_all"] if name == "staff" else ["chat"]}
    return forms.get(name, user | {"filter": json.loads(headers.get(b"x-filter", b"null"))})


def decide(handler, ctx, value):
    name = ctx.user.identity
    if name == "which":
        raise Auth.exceptions.HTTPException(418, f"{handler} for {ctx.resource}.{ctx.action}")
    if name == "nobody":
        return False
    if "read_all" in ctx.permissions:
        return ctx.action in ("read", "search", "get", "list_namespaces")
    if ctx.resource == "store":
        asked = tuple(value["namespace"] or ())
        value["namespace"] = asked if asked[:1] == (name,) else (name, *asked)
        return None
    if ctx.action in ("create", "create_run", "update"):
        value["metadata"]["owner"] = name
    return ctx.user.get("filter") or {"owner": name}


@auth.on
async def anything(ctx, value):
    return decide("anything", ctx, value)


@auth.on(actions="delete")
async def any_delete(ctx, value):
    return decide("any delete", ctx, value)


@auth.on.threads
async def threads(ctx, value):
    return decide("threads", ctx, value)


@auth.on.threads.create_run
async def create_run(ctx, value):
    return decide("create_run", ctx, value)
