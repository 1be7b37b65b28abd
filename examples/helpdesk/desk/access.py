"""Customers may read and stream their threads, but not run, edit or delete them through the API.

An owner who could would answer the question that is meant for staff, or erase the ticket.
"""

from agentseek import session_auth as auth


@auth.on(resources=["threads", "crons"], actions=["create", "create_run", "update", "delete"])
async def only_through_our_views(ctx, value):
    return False
