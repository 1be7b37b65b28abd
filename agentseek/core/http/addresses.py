"""Where the API is: below which path, and at which address a client has reached it."""

from typing import Any, cast
from urllib.parse import quote, unquote

from django.conf import settings
from django.http import HttpRequest
from django.urls import get_script_prefix, reverse

from agentseek.core.lifetime import per_runtime

# In the scope of a project's own app, whose `root_path` is the API's prefix: the site's own.
SITE_ROOT_KEY = "agentseek.site_root"
# The made-up server of the SDK's clients with no URL. A real server gives its socket's address.
_INSIDE = ("api", 80)


@per_runtime
def api_prefix() -> str:
    """Where the URLconf includes the API, with no slash at the end."""
    path = unquote(reverse("agentseek:ok")).removeprefix(get_script_prefix())
    return f"/{path}".removesuffix("/ok")


def api_url_of(request: HttpRequest) -> str:
    """With no slash at the end. Empty for a request that was made inside the process."""
    scope = cast(Any, request).scope
    if scope.get("server") == _INSIDE:
        return ""
    # Believed from anyone: a client that lies here misleads only itself.
    forwarded = request.headers.get("x-forwarded-proto", "").partition(",")[0].strip()
    scheme = "https" if forwarded == "https" else request.scheme
    root = settings.FORCE_SCRIPT_NAME or scope.get(SITE_ROOT_KEY, scope.get("root_path")) or ""
    return f"{scheme}://{request.get_host()}{quote(root.rstrip('/') + api_prefix())}"
