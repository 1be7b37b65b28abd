"""The project's own Starlette or FastAPI app (`http.app`), and its lifespan."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from starlette.applications import Starlette

from agentseek.core.config.imports import import_object
from agentseek.core.config.project import project
from agentseek.core.lifetime import per_runtime
from agentseek.core.secrets import cleared_traceback

# What the app's lifespan yielded. Each request gets a copy, as `request.state`.
lifespan_state: dict[str, Any] = {}


@per_runtime
def custom_app() -> Starlette | None:
    config = project()
    if config.http.app is None:
        return None
    app = import_object(config, "http.app", config.http.app)
    if not isinstance(app, Starlette):
        raise config.error("http.app", f"{config.http.app} is not a Starlette or FastAPI app")
    return app


@asynccontextmanager
async def custom_lifespan() -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if app := custom_app():
            try:
                state = await stack.enter_async_context(app.router.lifespan_context(app))
            except Exception as error:
                report = cleared_traceback(error).rstrip()
                raise project().error("http.app", f"its lifespan failed:\n{report}") from error
            lifespan_state.clear()
            lifespan_state.update(state or {})
        yield
