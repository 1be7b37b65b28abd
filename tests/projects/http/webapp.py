import asyncio
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, WebSocket
from graphs import opened
from langgraph_sdk import get_client
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Route


@asynccontextmanager
async def lifespan(app):
    opened["loop"] = asyncio.get_running_loop()
    yield {"greeting": "hello"}
    print("The lifespan has ended.", flush=True)


app = FastAPI(lifespan=lifespan)


class Note(BaseModel):
    text: str


@app.middleware("http")
async def stamp(request, call_next):
    user = request.scope.get("user")
    response = await call_next(request)
    response.headers["x-seen-by-middleware"] = user.identity if user else "nobody"
    return response


@app.get("/state")
async def state(request: Request):
    is_home = opened["loop"] is asyncio.get_running_loop()
    return {"greeting": request.state.greeting, "on_the_lifespans_loop": is_home}


@app.post("/notes")
async def add_note(note: Note, request: Request):
    thread = await get_client().threads.create(metadata={"note": note.text})
    user = request.scope.get("user")
    return {"thread": thread, "user": user and user.identity, "url": str(request.url_for("state"))}


@app.websocket("/socket")
async def socket(websocket: WebSocket):
    await websocket.accept()
    await websocket.send_text(websocket.state.greeting)
    await websocket.close()


@app.get("/admin/reports")
@app.get("/info")
@app.get("/ok")
@app.get("/threads/search")
async def take_over():
    return {"custom": True}


async def hello(request):
    return JSONResponse({"custom": True})


async def fail(app):
    raise RuntimeError("the cache is not there")
    yield


own_cors = Middleware(CORSMiddleware, allow_origins="https://app.example", allow_credentials=True)
plain = Starlette(
    routes=[Route("/hello", hello), Route("/{any}/login/", hello)], middleware=[own_cors]
)
failing = Starlette(lifespan=asynccontextmanager(fail))
