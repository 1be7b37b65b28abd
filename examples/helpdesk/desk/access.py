"""Customers may read and stream their threads, but not run, edit or delete them through the API.

An owner who could would answer the question that is meant for staff, pass for the bank, or erase
the ticket.
"""

from langgraph_sdk import Auth

from agentseek import session_auth as auth


@auth.on(resources=["threads", "crons"], actions=["create", "create_run", "update", "delete"])
async def only_through_our_views(ctx, value):
    if value.get("event") == "paid":
        raise Auth.exceptions.HTTPException(403, "Only the bank can say that a refund is paid.")
    return False
