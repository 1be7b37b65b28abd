"""Generative UI: the HTML that loads one of the project's components, and its assets."""

import asyncio
import json
import mimetypes
import re
from html import escape
from urllib.parse import quote

from django.http import HttpRequest, HttpResponse
from django.utils.cache import get_conditional_response
from ninja import Router

from agentseek.core.config.project import project
from agentseek.core.errors import NotFound
from agentseek.core.http.responses import Request
from agentseek.core.http.schemas import Body, Name
from agentseek.gateways.ui.bundles import Asset, bundles

router = Router(tags=["Generative UI"])


class Component(Body):
    name: Name


def prepare_ui() -> None:
    """Bundle at startup, so that a ConfigError stops the server instead of failing a request."""
    if not project().http.disable_ui:
        bundles()


@router.post(
    "/ui/{name}",
    openapi_extra={"responses": {200: {"description": "HTML", "content": {"text/html": {}}}}},
)
async def load_ui_component(request: Request, name: str, body: Component) -> HttpResponse:
    """The tags that `LoadExternalComponent` puts in a shadow root to show this component."""
    # With no scheme the page's own is used, which is right behind a proxy that ends TLS.
    base = f"{'https:' if request.is_secure() else ''}//{request.get_host()}{quote(request.path)}"
    exported = "__LGUI_" + re.sub("[^a-zA-Z0-9]", "_", name)
    # The client fills in the placeholder. It may unmount the component while the script loads.
    arguments = f'{json.dumps(body.name)}, "{{{{shadowRootId}}}}"'
    render = escape(f"this.isConnected && {exported}.render({arguments})")
    urls = [escape(f"{base}/{quote(file)}") for file in await _bundle(name)]
    tags = [f'<link rel="stylesheet" href="{url}">' for url in urls if url.endswith(".css")]
    tags += [f'<script src="{x}" onload="{render}"></script>' for x in urls if x.endswith(".js")]
    return HttpResponse("\n".join(tags))


@router.get(
    "/ui/{name}/{file}",
    auth=None,
    openapi_extra={"responses": {200: {"description": "The file", "content": {"*/*": {}}}}},
)
async def get_ui_asset(request: HttpRequest, name: str, file: str) -> HttpResponse:
    """A script or a style sheet. It is open to all, since a tag cannot send credentials."""
    asset = (await _bundle(name)).get(file)
    if asset is None:
        raise NotFound(f"The UI {name!r} has no file {file!r}.")
    headers = {"ETag": asset.etag, "Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}
    content_type = f"{mimetypes.guess_type(file)[0]}; charset=utf-8"
    whole = HttpResponse(asset.content, content_type, headers=headers)
    return get_conditional_response(request, asset.etag, response=whole) or whole


async def _bundle(name: str) -> dict[str, Asset]:
    if name not in project().ui:
        raise NotFound(f"There is no UI {name!r}. The `ui` key of langgraph.json names them.")
    # Inside another Django project, nothing has built them before the first request.
    return (await asyncio.to_thread(bundles))[name]
