"""Everyone owns what they make. The header `x-refuse` lists what else the handler refuses.

That is an action, a thread's id, or `ttl`.
"""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization, headers):
    return {"identity": authorization, "refused": headers.get(b"x-refuse", b"").decode().split()}


@auth.on
async def own(ctx, value):
    if {ctx.action, str(value.get("thread_id")), *value} & set(ctx.user["refused"]):
        return False
    if ctx.user.identity == "staff":
        return None
    value.setdefault("metadata", {}).update(owner=ctx.user.identity)
    if "version" in value:
        value["metadata"]["rolled_back_by"] = ctx.user.identity
    return {"owner": ctx.user.identity}
