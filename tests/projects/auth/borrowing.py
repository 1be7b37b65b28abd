"""`authenticate`, a handler and a factory that use the ORM, and a count of their connections."""

import time

from asgiref.sync import sync_to_async
from django.contrib.auth.models import User
from django.db import connections
from graphs import whoami
from langgraph_sdk import Auth
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

auth, used = Auth(), set()


def query():
    User.objects.exists()
    used.add(connections["default"])
    time.sleep(0.05)


@auth.authenticate
def authenticate():
    query()
    return "ann"


@auth.on
async def allow(ctx, value):
    await sync_to_async(query)()


async def factory():
    await sync_to_async(query)()
    return whoami


async def count(request):
    return JSONResponse({"used": len(used), "open": sum(bool(x.connection) for x in used)})


app = Starlette(routes=[Route("/connections", count)])
