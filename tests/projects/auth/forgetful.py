"""Its author wrote handlers for `create` and `read`, and forgot the other actions."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    return authorization.removeprefix("Bearer ").partition(":")[0]


@auth.on(actions="create")
async def mark(ctx, value):
    value["metadata"]["owner"] = ctx.user.identity


@auth.on(actions="read")
async def owners_only(ctx, value):
    return {"owner": ctx.user.identity}
