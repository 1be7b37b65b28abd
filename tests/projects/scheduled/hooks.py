from pathlib import Path

from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route


async def hook(request):
    Path(f"{request.query_params['name']}.json").write_bytes(await request.body())
    return Response(status_code=204)


app = Starlette(routes=[Route("/hook", hook, methods=["POST"])])
