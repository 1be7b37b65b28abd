"""Telling whether a request comes from this machine. In doubt, it does not."""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address

from starlette.types import Scope

# The connection's own peer, if `scope["client"]` has been replaced by a forwarded address.
PEER_KEY = "agentseek.peer"
# Set for a request that a test makes with no socket.
IN_PROCESS_KEY = "agentseek.in_process"

# Where proxies, tunnels and CDNs put the address of the client that they speak for.
_ADDRESS_HEADERS = {
    *("x-forwarded-for", "x-original-forwarded-for", "forwarded-for", "x-real-ip"),
    *("x-client-ip", "client-ip", "true-client-ip", "x-cluster-client-ip"),
    *("cf-connecting-ip", "fastly-client-ip", "fly-client-ip", "x-envoy-external-address"),
}
_HOST_HEADERS = {"host", "x-forwarded-host", "x-original-host"}


def is_from_this_machine(scope: Scope) -> bool:
    if scope.get(IN_PROCESS_KEY):
        return True
    # A Unix socket has no peer's address, and what connects to one is usually a proxy.
    if not _is_loopback_end(scope.get("client")):
        return False
    said = list(_statements(scope))
    addresses = [value for name, value in said if name in _ADDRESS_HEADERS]
    # A page whose name was rebound to 127.0.0.1 has a loopback peer, but sends that name.
    hosts = [value for name, value in said if name in _HOST_HEADERS]
    if not hosts or not all(is_loopback(without_port(x)) for x in (*hosts, *addresses)):
        return False
    if not addresses:
        # A proxy that does not say for whom it speaks may speak for anyone.
        return not any(name == "via" or name.startswith("x-forwarded-") for name, _ in said)
    # Any client can write 127.0.0.1 in a header, and a server that trusts it as a proxy copies
    # that to `client`. uvicorn and Daphne then forget the peer, but not where it connected to.
    return _is_loopback_end(scope.get(PEER_KEY, scope.get("server")))


def without_port(address: str) -> str:
    if address.startswith("["):
        return address[1:].partition("]")[0]
    return address.partition(":")[0] if address.count(":") == 1 else address


def parsed_address(text: str) -> IPv4Address | IPv6Address | None:
    """None if the text is no address. An IPv4 address in IPv6's form comes back as IPv4."""
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _statements(scope: Scope) -> Iterator[tuple[str, str]]:
    """The headers, with a pair for each item of a list, and `Forwarded` as its older forms."""
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        if name == "forwarded":
            for pair in value.replace(";", ",").split(","):
                key, _, item = pair.strip().partition("=")
                yield f"x-forwarded-{key.lower()}", item.strip('"')
        elif name in _ADDRESS_HEADERS or name in _HOST_HEADERS:
            yield from ((name, item.strip()) for item in value.split(","))
        else:
            yield name, value


def _is_loopback_end(end: tuple[str, int | None] | None) -> bool:
    return end is not None and is_loopback(end[0])


def is_loopback(host: str) -> bool:
    if address := parsed_address(host):
        return address.is_loopback
    return f".{host.lower().removesuffix('.')}".endswith(".localhost")
