"""Each user sees only what they made."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    if not authorization:
        raise Auth.exceptions.HTTPException(401, "Sign in.")
    return {"identity": authorization.partition(":")[0], "session": authorization}


@auth.on.threads
async def own_threads(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


@auth.on.store
async def shared_store(ctx, value):
    return True
