"""Custom routes that read bodies. A user is named by the header Authorization."""

import asyncio
from hashlib import sha256

import langgraph_sdk
from fastapi import FastAPI, Request, WebSocket

import agentseek
from runs.webhooks.models import Delivery

app, auth = FastAPI(), langgraph_sdk.Auth()


@auth.authenticate
async def authenticate(authorization):
    return {"identity": authorization or "anyone"}


@auth.on
async def allow(ctx, value):
    return True


@app.post("/upload")
async def upload(request: Request):
    digest = sha256()
    async for piece in request.stream():
        digest.update(piece)
    return digest.hexdigest()


@app.post("/form")
async def form(request: Request):
    async with request.form() as fields:
        return {name: getattr(value, "size", value) for name, value in fields.items()}


@app.post("/limits/{tenant}")
def set_limits(tenant: str, limits: dict):
    agentseek.set_limits(tenant, **limits)


@app.get("/pending-webhooks")
def pending_webhooks():
    return Delivery.objects.filter(status="pending").count()


@app.websocket("/count")
async def count(socket: WebSocket):
    """Reads more slowly than its client sends."""
    await socket.accept()
    total = 0
    while message := await socket.receive_bytes():
        total += len(message)
        await asyncio.sleep(0.01)
    await socket.send_json(total)
