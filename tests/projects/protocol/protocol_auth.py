"""A user is whoever the request says, unless a file revokes them. Each sees their own threads."""

from pathlib import Path

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(headers, query_params):
    name = headers.get(b"x-user", b"").decode() or query_params.get("user")
    if not name or Path(f"revoked-{name}").exists():
        raise Auth.exceptions.HTTPException(401, "Who are you?")
    return {"identity": name, "session": "the-users-session"}


@auth.on.threads
async def own_threads(ctx, value):
    if ctx.user.identity == "reader" and ctx.action == "create_run":
        return False
    metadata = value.setdefault("metadata", {})
    metadata["owner"] = metadata.pop("give_to", ctx.user.identity)
    return {"owner": ctx.user.identity}
