"""Each user has their own threads and assistants. All but a "loner" see the default assistants."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(headers):
    return headers.get(b"x-user", b"").decode()


@auth.on
async def own(ctx, value):
    if ctx.user.identity == "reader" and ctx.action == "create_run":
        return False
    mine = {"owner": ctx.user.identity}
    if ctx.action in ("create", "create_run"):
        value["metadata"] = value["metadata"] | mine
    if ctx.resource == "assistants" and ctx.user.identity != "loner":
        return {"$or": [mine, {"created_by": "system"}]}
    return mine
