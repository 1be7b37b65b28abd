"""Everyone owns what they make. `staff` may manage all crons, but run only on their own threads.

A file named after a user makes the handler for their runs refuse, fail or wait.
"""

import asyncio
from pathlib import Path

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    name = (authorization or "").removeprefix("Bearer token-of-")
    if not name:
        raise Auth.exceptions.HTTPException(401, "Who are you?")
    return {"identity": name, "token": authorization}


@auth.on
async def own(ctx, value):
    name = ctx.user.identity
    if ctx.resource == "crons" and name == "staff":
        return None
    if ctx.action == "create_run":
        if Path(f"{name}.refused").exists():
            return False
        if Path(f"{name}.broken").exists():
            raise RuntimeError("The handler is broken.")
        while Path(f"{name}.slow").exists():
            await asyncio.sleep(0.05)
    value.setdefault("metadata", {})["owner"] = name
    return {"owner": name}
