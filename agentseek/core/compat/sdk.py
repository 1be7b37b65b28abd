"""The parts of `langgraph_sdk` that it keeps for a server."""

import os
import sys
from collections import deque
from collections.abc import Callable
from types import FunctionType
from typing import Any, Literal

import httpx
from langgraph_sdk import Auth, get_client, get_sync_client

from agentseek.core.compat.parts import Feature, optional, patch, required

AccessContext = Literal["threads.create_run", "threads.update", "threads.read", "assistants.read"]

SERVER_RUNTIME = Feature(
    "A graph factory that takes a ServerRuntime",
    "langgraph-sdk",
    "0.3.5",
    optional("langgraph_sdk.runtime:ServerRuntime") is not None,
)
if SERVER_RUNTIME.is_installed:
    _ExecutionRuntime = required("langgraph-sdk", "langgraph_sdk.runtime:_ExecutionRuntime")
    _ReadRuntime = required("langgraph-sdk", "langgraph_sdk.runtime:_ReadRuntime")

_Priority = optional("langgraph_sdk:Priority")
PRIORITY = Feature("The key priority", "langgraph-sdk", "0.4.9", _Priority is not None)
if PRIORITY.is_installed:
    required("langgraph-sdk", "langgraph_sdk:Priority._assign_handler")

Encryption = optional("langgraph_sdk:Encryption")
EncryptionContext = optional("langgraph_sdk:EncryptionContext")
_ENCRYPTION_SLOTS = {
    "encrypt.blob": "_blob_encryptor",
    "decrypt.blob": "_blob_decryptor",
    "encrypt.json": "_json_encryptor",
    "decrypt.json": "_json_decryptor",
    "context": "_context_handler",
}
ENCRYPTION = Feature(
    "Encrypting with a project's handlers",
    "langgraph-sdk",
    "0.3.3",
    EncryptionContext is not None
    and all(hasattr(Encryption, x) for x in _ENCRYPTION_SLOTS.values()),
)

# `get_client` has moved between modules, together with the two names that it reads.
_CLIENT_MODULE = get_client.__module__
_waiting_transports = required("langgraph-sdk", f"{_CLIENT_MODULE}:_registered_transports")
required("langgraph-sdk", f"{_CLIENT_MODULE}:get_asgi_transport")
_get_sync_client = FunctionType(get_sync_client.__code__, get_sync_client.__globals__)
_get_sync_client.__kwdefaults__ = get_sync_client.__kwdefaults__
_HTTP_CLIENTS = [
    required("langgraph-sdk", f"langgraph_sdk.client:{name}")
    for name in ("HttpClient", "SyncHttpClient")
]
for _slot in ("_authenticate_handler", "_handlers", "_global_handlers"):
    required("langgraph-sdk", f"langgraph_sdk:Auth.{_slot}")


def server_runtime(purpose: AccessContext, user: Any, store: Any, context: Any) -> Any:
    """What a graph factory gets as its `ServerRuntime`."""
    if purpose == "threads.create_run":
        return _ExecutionRuntime(access_context=purpose, user=user, store=store, context=context)
    return _ReadRuntime(access_context=purpose, user=user, store=store)


def authenticate_handler(auth: Auth) -> Any:
    """The function under `@auth.authenticate`, or None."""
    return auth._authenticate_handler


def access_handler(auth: Auth, resource: str, action: str) -> Any:
    """The most specific function under `@auth.on` for this action, or None."""
    keys = ((resource, action), (resource, "*"), ("*", action), ("*", "*"))
    handlers = next(filter(None, map(auth._handlers.get, keys)), auth._global_handlers)
    return handlers[-1] if handlers else None


def assign_handler(priority: object) -> Any:
    """The function under `@priority.assign`. None if there is none, or this is no `Priority`."""
    return priority._assign_handler if isinstance(priority, _Priority) else None


def priority_context(**fields: Any) -> Any:
    return _Priority.types.PriorityContext(**fields)


def handlers_of(encryption: Any) -> dict[str, Any]:
    """An `Encryption`'s handlers that the project has given, by the names of their decorators."""
    found = {name: getattr(encryption, slot) for name, slot in _ENCRYPTION_SLOTS.items()}
    return {name: handler for name, handler in found.items() if handler}


def route_local_clients(transport: Callable[[], httpx.AsyncBaseTransport]) -> None:
    """Make `get_client()` with no URL send through this transport, also if it was called before."""
    for made_earlier in _waiting_transports:
        made_earlier.handle_async_request = transport().handle_async_request
    # The SDK's own transport does not stream, and it keeps every one that it makes.
    vars(sys.modules[_CLIENT_MODULE]).update(
        get_asgi_transport=lambda: lambda **_: transport(), _registered_transports=deque(maxlen=0)
    )
    # Otherwise the SDK imports LangGraph's own server, where that is installed too.
    os.environ["__LANGGRAPH_DEFER_LOOPBACK_TRANSPORT"] = "true"


def route_local_sync_clients(transport: httpx.BaseTransport) -> None:
    """Make `get_sync_client()` with no URL send through this transport, and not to port 8123."""

    def make(url: str | None, options: dict[str, Any]) -> Any:
        client = _get_sync_client(url="http://api" if url is None else url, **options)
        if url is None:
            client.http.client._transport = transport
        return client

    # The function itself is changed, since a project may have imported it already.
    get_sync_client.__globals__["_make_sync_client"] = make
    get_sync_client.__code__ = _forward_to_make.__code__


def _forward_to_make(*, url: str | None = None, **options: Any) -> Any:
    """This runs as `get_sync_client`, with the globals of the SDK's module."""
    return globals()["_make_sync_client"](url, options)


def prepare_http_clients(prepare: Callable[[Any], None]) -> None:
    """Give `prepare` the httpx client of an SDK's client before each use, however old that is."""

    def get(http: Any) -> Any:
        prepare(client := vars(http)["client"])
        return client

    for kind in _HTTP_CLIENTS:
        patch(kind, "client", property(get, lambda http, client: vars(http).update(client=client)))


def route_cache(get: Any, set: Any, swr: Any, result_class: type) -> None:
    """Make `langgraph_sdk.cache`, if the installed release has it, call these functions."""
    # As it is imported, the module loads LangGraph's own server if that is installed too, which
    # fails without that server's variables. A None in `sys.modules` makes the import fail at once.
    blocked = "langgraph_api.cache"
    was_loaded = blocked in sys.modules
    sys.modules.setdefault(blocked, None)  # type: ignore[arg-type]
    try:
        module = optional("langgraph_sdk.cache:")
    finally:
        if not was_loaded:
            del sys.modules[blocked]
    if module is None:
        return
    required("langgraph-sdk", "langgraph_sdk.cache:_cache_get")
    required("langgraph-sdk", "langgraph_sdk.cache:_cache_set")
    vars(module).update(_cache_get=get, _cache_set=set, _api_swr=swr, SWRResult=result_class)
