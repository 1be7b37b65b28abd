"""What an API key looks like, and whose key a request has."""

import re
import secrets
from hashlib import sha256

from django.apps import apps
from starlette.datastructures import Headers

from agentseek.core.config.project import is_standalone
from agentseek.core.db.bridge import db
from agentseek.core.errors import Unauthenticated

_PREFIX = "agentseek_"
_RANDOM_BYTES = 24
_KEY = re.compile(rf"{_PREFIX}[0-9a-f]{{{2 * _RANDOM_BYTES}}}")

# In place of `auth.openapi`, so that /docs can send a key. The empty entry makes it optional.
OPENAPI_SECURITY = {
    "securitySchemes": {"apiKey": {"type": "apiKey", "in": "header", "name": "x-api-key"}},
    "security": [{}, {"apiKey": []}],
}


def new_key() -> str:
    return _PREFIX + secrets.token_hex(_RANDOM_BYTES)


def is_api_key(text: str) -> bool:
    """Whether the text has our keys' form. The SDKs send LangSmith's key in the same header."""
    return _KEY.fullmatch(text) is not None


def digest_of(key: str) -> str:
    # A key is too random to be guessed, so it needs neither a salt nor a slow hash.
    return sha256(key.encode()).hexdigest()


async def name_of_key(headers: Headers) -> str | None:
    """None if the request has no valid key. Only a key of our form costs a query."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    sent = [headers.get("x-api-key", ""), token.strip() if scheme.lower() == "bearer" else ""]
    keys = [key for key in sent if is_api_key(key)]
    if not keys:
        return None
    # By name, since a host's asgi.py may import this module before the models can be loaded.
    return await db(apps.get_model("agentseek_runs", "ApiKey").objects.name_of, keys)


def key_needed() -> Unauthenticated:
    command = "agentseek-api" if is_standalone() else "manage.py"
    return Unauthenticated(
        "A caller from another machine, or through another name than localhost, needs a valid "
        f"API key. Make one on the server with `{command} createkey NAME`, and send it as "
        "`x-api-key` or as a bearer token.",
        {"WWW-Authenticate": "Bearer"},
    )
