"""Finding out who sent a request: by the project's `authenticate`, or else by its API key."""

import inspect
import json
import logging
import re
import threading
import traceback
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from asgiref.sync import sync_to_async
from cachetools import TTLCache
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Message, Scope

from agentseek.core.auth.access import Caller, project_auth, refusals
from agentseek.core.auth.api_keys import key_needed, name_of_key
from agentseek.core.auth.run_calls import HEADER, RunCall
from agentseek.core.auth.this_machine import is_from_this_machine
from agentseek.core.compat.sdk import authenticate_handler
from agentseek.core.config.file import HeaderPatterns
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db.failures import is_transient
from agentseek.core.db.thread_pools import auth_threads
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.waiting import current_customer
from agentseek.core.errors import RequestError, Unauthenticated
from agentseek.core.lifetime import per_runtime
from agentseek.core.secrets import is_credential, set_known
from agentseek.core.users import User

logger = logging.getLogger("agentseek.auth")

# A request made inside the process carries its caller in its scope, where no client can put one.
CALLER_KEY = "agentseek.caller"
# Set if that caller was found from credentials, before the request reached the API.
FROM_OUTSIDE_KEY = "agentseek.from_outside"
LOOPBACK_OR_STUDIO = (
    r"https?://(([\w-]+\.)*localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?"
    r"|https://([a-z]+\.)?smith\.langchain\.com"
)
_PARAMETERS = {
    *("request", "scope", "path", "method", "path_params", "query_params"),
    *("headers", "authorization", "body"),
}
_STUDIO_USER = User({"identity": "langgraph-studio-user", "permissions": ["authenticated"]})
_NEVER_BY_WILDCARD = ("x-tenant-id", HEADER)
_known_users_lock = threading.Lock()


async def identify(scope: Scope, body: bytes, path_params: Mapping[str, Any]) -> Caller:
    """For an HTTP request or a WebSocket. Raises RequestError if the caller may not come in."""
    caller = scope.get(CALLER_KEY)
    if caller is None:
        caller = await _find_caller(scope, body, path_params)
        if project().encryption:
            header = Headers(scope=scope).get("x-encryption-context")
            customer = await project_keyring().customer_for(caller.user, header)
            caller = replace(caller, customer=customer)
    if (call := Headers(scope=scope).get(HEADER)) or caller.call:
        caller = replace(caller, call=RunCall.parse(call) if call else None)
    current_customer.set(caller.customer)
    set_known(Headers(scope=scope), caller.user)
    return caller


async def _find_caller(scope: Scope, body: bytes, path_params: Mapping[str, Any]) -> Caller:
    config = project()
    passed_on = chosen_headers(scope, config.http.configurable_headers)
    traced = _trace_context(scope)
    headers = Headers(scope=scope)
    if project_auth() is None:
        name = await name_of_key(headers)
        if name is None and not _is_trusted(scope):
            raise key_needed()
        return Caller(None, passed_on, trace_context=traced, given_tenant=name or "")
    if trusts_studio() and _is_from_studio(headers) and _is_trusted(scope):
        return Caller(_STUDIO_USER, passed_on, is_studio=True, trace_context=traced)
    kept = config.auth.cache
    key = tuple(map(headers.get, kept.cache_keys)) if kept else ()
    known = _known_users(kept.max_size, kept.ttl_seconds) if kept and any(key) else {}
    with _known_users_lock:
        user = known.get(key)
    if user is None:
        user = await _authenticate(scope, body, path_params)
        with _known_users_lock:
            known[key] = user
    return Caller(user, passed_on, trace_context=traced)


@per_runtime
def _known_users(max_size: int, ttl_seconds: float) -> MutableMapping[object, User]:
    """What `authenticate` returned, by the values of the headers that `auth.cache` names."""
    return TTLCache(max_size, ttl_seconds)


def _is_trusted(scope: Scope) -> bool:
    return options().open_access or is_from_this_machine(scope)


def _trace_context(scope: Scope) -> dict[str, str]:
    """W3C's two trace headers. OpenTelemetry checks them, and ignores what is malformed."""
    return {
        name.decode(): value[:512].decode("latin-1")
        for name, value in scope["headers"]
        if name in (b"traceparent", b"tracestate")
    }


async def identify_again(scope: Scope, body: bytes, path_params: Mapping[str, Any]) -> Caller:
    """For a stream, which may outlive the credentials that opened it."""
    if scope.get(FROM_OUTSIDE_KEY):
        scope = {name: value for name, value in scope.items() if name != CALLER_KEY}
    return await identify(scope, body, path_params)


def has_credentials(caller: Caller) -> bool:
    """Whether the caller is a user or has an API key, which `identify_again` may refuse later."""
    return caller.user is not None or bool(caller.given_tenant)


def trusts_studio() -> bool:
    """Only in development: anyone can send Studio's header, and we cannot check its key."""
    return options().dev and not project().auth.disable_studio_auth


def _is_from_studio(headers: Headers) -> bool:
    # `http.cors` may invite any page, in the belief that it still has to sign in.
    is_foreign = "origin" in headers and not re.fullmatch(LOOPBACK_OR_STUDIO, headers["origin"])
    return headers.get("x-auth-scheme") == "langsmith" and not is_foreign


def chosen_headers(scope: Scope, patterns: HeaderPatterns) -> dict[str, str]:
    """A wildcard never matches a header that looks like a credential. Name that one in full."""
    if not patterns.includes:
        return {}
    includes = [pattern.lower() for pattern in patterns.includes]
    excludes = [pattern.lower() for pattern in patterns.excludes]

    def is_chosen(name: str) -> bool:
        # A name with an underscore could stand in for one of the server's own keys.
        is_plain = not (is_credential(name) or name in _NEVER_BY_WILDCARD or "_" in name)
        is_included = name in includes or (is_plain and any(fnmatchcase(name, x) for x in includes))
        return is_included and not any(fnmatchcase(name, x) for x in excludes)

    return {name: value for name, value in Headers(scope=scope).items() if is_chosen(name)}


@per_runtime
def authenticator() -> tuple[Callable[..., Any], list[str]]:
    """The handler and the names that it takes. Raises ConfigError for a name we cannot give."""
    auth: Any = project_auth()
    handler = authenticate_handler(auth)
    names: list[str] = []
    for name, parameter in inspect.signature(handler).parameters.items():
        is_required = parameter.default is parameter.empty
        if parameter.kind is parameter.VAR_KEYWORD:
            names += _PARAMETERS
        elif name in _PARAMETERS:
            names.append(name)
        elif is_required and parameter.kind is not parameter.VAR_POSITIONAL:
            cause = f"`authenticate` takes {name!r}. It may take: {', '.join(sorted(_PARAMETERS))}"
            raise project().error("auth.path", cause)
    return handler, names


async def _authenticate(scope: Scope, body: bytes, path_params: Mapping[str, Any]) -> User:
    handler, names = authenticator()
    arguments = _arguments(scope, body, path_params, names)
    try:
        with refusals(assertion_status=401), auth_threads.activated():
            if inspect.iscoroutinefunction(handler):
                returned = await handler(**arguments)
            else:
                returned = await sync_to_async(lambda: handler(**arguments))()
                returned = await returned if inspect.isawaitable(returned) else returned
        user = User.of(returned) if returned else None
    except RequestError:
        raise
    except ValueError as error:
        raise RequestError(str(error)) from None
    except Exception as error:
        if is_transient(error):
            raise
        # Without the message, which often repeats the token.
        where = "".join(traceback.format_tb(error.__traceback__))
        logger.error("`authenticate` raised %s:\n%s", type(error).__name__, where)
        raise Unauthenticated("Authentication failed.") from None
    if user is None or not user.is_authenticated:
        raise Unauthenticated("Authentication failed.")
    return user


def _arguments(
    scope: Scope, body: bytes, path_params: Mapping[str, Any], names: list[str]
) -> dict[str, Any]:
    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    params = {name: str(value) for name, value in path_params.items()}
    as_http = {"type": "http", "method": scope.get("method", "GET"), "path_params": params}
    request = Request({**scope, **as_http}, receive)
    parsed = None
    if "body" in names:
        with suppress(ValueError, RecursionError):
            parsed = json.loads(body)
    given = {
        "request": request,
        "scope": request.scope,
        "path": scope["path"],
        "method": request.method,
        "path_params": params,
        "query_params": request.query_params,
        "headers": dict(scope["headers"]),
        "authorization": request.headers.get("authorization"),
        "body": parsed,
    }
    return {name: given[name] for name in names}
