from starlette.types import Receive, Scope, Send


async def serve_socket(path: str, scope: Scope, receive: Receive, send: Send) -> None:
    await send({"type": "websocket.close"})
