"""One HTTP call of a webhook.

It uses httpx's transports without its client, and so has no redirects, proxies or cookies.
"""

import asyncio
import os
import re
import socket
from collections.abc import Callable, Coroutine, Mapping
from contextlib import aclosing, suppress
from ipaddress import ip_address
from typing import Any

import httpx

from agentseek.core.auth.access import Caller
from agentseek.core.config.file import Config
from agentseek.core.http.loopback import Loopback
from runs.webhooks.policy import Policy, host_of, port_of

TIMEOUT_SECONDS = 20

_CONNECT_SECONDS = 5
_REPLY_SECONDS = 1
_REPLY_BYTES = 64 * 1024
_TEMPLATE = re.compile(r"\$\{\{\s*(?:env\.(\w+)\s*\}\})?")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FRAMING = ("host", "content-length", "transfer-encoding")


async def resolve_host(host: str, port: int) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


Resolve = Callable[[str, int], Coroutine[Any, Any, list[str]]]


class Sender:
    """For a URL that a client has chosen. The policy judges it, and the addresses behind it."""

    def __init__(
        self,
        config: Config,
        loopback: Loopback,
        resolve: Resolve = resolve_host,
        network: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._policy = Policy(config)
        self._transport = Transport(loopback, resolve, network, self._policy)
        self._headers = {name: _header(config, name) for name in config.webhooks.headers}
        if self._headers:
            self._policy.check_may_get_headers()

    async def post(self, target: str, body: bytes, call_id: str, caller: Caller) -> int:
        """The status of the answer. Raises Invalid if the policy refuses the target."""
        url = self._policy.check(target)
        headers = httpx.Headers({"Webhook-Id": call_id})
        # No configured headers for a path: the client may have named a route that shows them.
        headers.update({} if url.is_relative_url else self._headers)
        return await self._transport.post(url, body, headers, caller)


class Transport:
    """Without a `policy` it reaches any address, so only the operator may choose its URL."""

    def __init__(
        self,
        loopback: Loopback,
        resolve: Resolve = resolve_host,
        network: httpx.AsyncBaseTransport | None = None,
        policy: Policy | None = None,
    ) -> None:
        self._loopback, self._resolve = loopback, resolve
        self._network, self._policy = network, policy
        self._lookups: dict[tuple[str, int], asyncio.Task[list[str]]] = {}

    async def post(
        self, url: httpx.URL, body: bytes, own_headers: Mapping[str, str], caller: Caller
    ) -> int:
        """The status of the answer. A relative URL is called in this process, as `caller`."""
        headers = httpx.Headers({"Content-Type": "application/json", "User-Agent": "AgentSeek"})
        headers.update(own_headers)
        async with asyncio.timeout(TIMEOUT_SECONDS):
            if url.is_relative_url:
                local = httpx.URL("http://localhost", raw_path=url.raw_path)
                request = httpx.Request("POST", local, headers=headers, content=body)
                response = await self._loopback.transport(caller).handle_async_request(request)
            else:
                response = await self._post_outside(url, headers, body)
        await _discard_body(response)
        return response.status_code

    async def _addresses(self, url: httpx.URL) -> list[str]:
        """Calls share a lookup, or one name that hangs would take all of the few resolvers."""
        key = host_of(url), port_of(url)
        if key not in self._lookups:
            self._lookups[key] = asyncio.create_task(self._resolve(*key))
            self._lookups[key].add_done_callback(lambda _: self._lookups.pop(key))
        addresses = await asyncio.shield(self._lookups[key])
        if self._policy:
            for address in addresses:
                self._policy.check_address(url, ip_address(address))
        return addresses

    async def _post_outside(
        self, url: httpx.URL, headers: httpx.Headers, body: bytes
    ) -> httpx.Response:
        """Resolve once and connect to what was checked, so the name cannot change in between."""
        *first, last = await self._addresses(url)
        headers["Host"] = url.netloc.decode("ascii")
        extensions = {
            "sni_hostname": host_of(url).rstrip("."),
            "timeout": {"connect": _CONNECT_SECONDS},
        }

        async def post_to(address: str) -> httpx.Response:
            pinned = url.copy_with(host=address, userinfo=b"")
            request = httpx.Request(
                "POST", pinned, headers=headers, content=body, extensions=extensions
            )
            if url.userinfo and "Authorization" not in headers:
                request = next(httpx.BasicAuth(url.username, url.password).auth_flow(request))
            return await self._connections().handle_async_request(request)

        for address in first:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return await post_to(address)
        return await post_to(last)

    def _connections(self) -> httpx.AsyncBaseTransport:
        """Made at the first call, since most processes never need to load the certificates."""
        if self._network is None:
            # The pool knows only addresses, and would reuse a connection for another name.
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
            self._network = httpx.AsyncHTTPTransport(limits=limits)
        return self._network


async def _discard_body(response: httpx.Response) -> None:
    """Let the receiver finish a short answer. Its status has said all that we need."""
    with suppress(TimeoutError, httpx.HTTPError, httpx.StreamError):
        async with aclosing(response), asyncio.timeout(_REPLY_SECONDS):
            async for _ in response.aiter_raw():
                if response.num_bytes_downloaded > _REPLY_BYTES:
                    break


def fill_in(config: Config, key: str, text: str) -> str:
    """The value of a key, with its variables filled in. No error shows the value."""
    prefix = config.webhooks.env_prefix

    def fill(template: re.Match[str]) -> str:
        if (variable := template[1]) is None:
            raise config.error(key, "a template must have the form ${{ env.NAME }}")
        if not variable.startswith(prefix):
            raise config.error(key, f"{variable} does not start with {prefix} (env_prefix)")
        if not os.environ.get(variable):
            raise config.error(key, f"the variable {variable} is not set")
        return os.environ[variable]

    return _TEMPLATE.sub(fill, text).strip()


def _header(config: Config, name: str) -> str:
    key = f"webhooks.headers.{name}"
    if not _HEADER_NAME.fullmatch(name) or name.lower() in _FRAMING:
        raise config.error(key, "this is not a header that can be set")
    value = fill_in(config, key, config.webhooks.headers[name])
    if not (value.isascii() and value.isprintable()):
        raise config.error(key, "the value must be one line of printable ASCII")
    return value
