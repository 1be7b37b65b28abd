"""The bearer token is the identity, and its first word picks how the store is guarded."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    return authorization.removeprefix("Bearer ")


@auth.on.store
async def guard(ctx, value):
    role = ctx.user.identity.partition("-")[0]
    if role == "admin":
        return True
    if role == "filtered":
        return {"owner": ctx.user.identity}
    if role == "reader":
        return ctx.action in ("get", "search", "list_namespaces")
    if role == "censored" and ctx.action == "put":
        value["key"], value["value"] = value["key"].lower(), value["value"] | {"checked": True}
    if role == "censored" and ctx.action == "search":
        value["filter"], value["limit"] = {"public": True}, 1
    value["namespace"] = (ctx.user.identity, *(value["namespace"] or ()))
    return None
