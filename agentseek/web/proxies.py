"""The client's own address and scheme, where a proxy stands between it and us."""

import os
from ipaddress import ip_network

from starlette.datastructures import Headers
from starlette.types import Scope

from agentseek.core.auth.this_machine import PEER_KEY, parsed_address, without_port
from agentseek.core.errors import ConfigError

_VARIABLE = "FORWARDED_ALLOW_IPS"


class Proxies:
    def __init__(self) -> None:
        listed = os.environ.get(_VARIABLE, "").replace(",", " ").split() or ["127.0.0.1", "::1"]
        try:
            wanted = ["0.0.0.0/0", "::/0"] if "*" in listed else listed
            self._trusted = [ip_network(entry, strict=False) for entry in wanted]
        except ValueError as error:
            raise ConfigError(f"{_VARIABLE}: {error}") from None

    def unwrap(self, scope: Scope) -> Scope:
        if not any(name.startswith(b"x-forwarded-") for name, _ in scope["headers"]):
            return scope
        headers, scope = Headers(scope=scope), {**scope, PEER_KEY: scope.get("client")}
        # Believed from anyone, as in the admin: a client that lies here misleads only itself.
        if headers.get("x-forwarded-proto", "").partition(",")[0].strip() in ("https", "wss"):
            scope["scheme"] = "wss" if scope["type"] == "websocket" else "https"
        # Each proxy appends the address that it heard from, so only the end of the list is known.
        hops = ",".join(headers.getlist("x-forwarded-for")).replace(",", " ").split()
        while hops and scope.get("client") and self._trusts(scope["client"][0]):
            scope["client"] = (without_port(hops.pop()), 0)
        return scope

    def _trusts(self, host: str) -> bool:
        address = parsed_address(host)
        return address is not None and any(address in network for network in self._trusted)
