"""It says who is calling, and nothing of what they may do."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    return authorization.removeprefix("Bearer ").partition(":")[0]
