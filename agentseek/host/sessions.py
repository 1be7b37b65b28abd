"""The ready auth: Django's users by their session, each alone with what they made."""

from importlib import import_module
from io import BytesIO
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import CsrfViewMiddleware
from langgraph_sdk import Auth
from starlette.types import Scope

from agentseek.core.auth.makers import OWNER
from agentseek.core.errors import Forbidden, Unauthenticated
from agentseek.core.http.responses import for_django
from agentseek.core.users import User, as_user
from agentseek.host.owners import user_namespace

session_auth = Auth()


class _Csrf(CsrfViewMiddleware):
    def check(self, request: HttpRequest) -> None:
        # Django lets any GET through, and a WebSocket is one. It names the page that opened it.
        if "origin" in request.headers and not self._origin_verified(request):  # type: ignore[attr-defined]
            self._reject(request, "The page's origin is not in CSRF_TRUSTED_ORIGINS.")
        self.process_view(request, self.check, (), {})  # type: ignore[arg-type]

    def _reject(self, request: HttpRequest, reason: str) -> HttpResponse:
        raise Forbidden(f"The CSRF check failed. {reason}")


@session_auth.authenticate
def _signed_in(scope: Scope) -> User:
    scheme = scope.get("scheme", "http").replace("ws", "http")
    request: Any = ASGIRequest({**for_django(scope), "scheme": scheme}, BytesIO())
    key = request.COOKIES.get(settings.SESSION_COOKIE_NAME)
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(key)
    # Django does this after SECRET_KEY was rotated, and we send no cookie with the new key.
    request.session.cycle_key = lambda: None
    account = get_user(request)
    if not account.is_authenticated:
        raise Unauthenticated("Sign in first.")
    _Csrf(lambda request: HttpResponse()).check(request)
    return as_user(account)


# The only handler, and the least specific: any that the project adds wins over it.
@session_auth.on
async def _owners_only(ctx: Any, value: Any) -> dict[str, Any] | None:
    if ctx.resource == "store":
        home, asked = user_namespace(ctx.user.identity), tuple(value["namespace"] or ())
        # Responses show the whole namespace, so a client may send that back.
        value["namespace"] = asked if asked[: len(home)] == home else home + asked
        return None
    mine = {OWNER: ctx.user.identity}
    if ctx.action in ("create", "create_run", "update"):
        value["metadata"] = (value.get("metadata") or {}) | mine
    is_posing = (value.get("metadata") or {}).get("created_by") == "system"
    if is_posing and ctx.resource == "assistants" and ctx.action in ("create", "update"):
        raise Forbidden("Only the graphs' default assistants are created by `system`.")
    return mine
