"""Which URLs and addresses a webhook may reach. No message repeats a URL: it may hold a token."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

import httpx

from agentseek.core.config.file import Config, WebhookUrls
from agentseek.core.config.project import project
from agentseek.core.errors import Invalid

Address = IPv4Address | IPv6Address

_DEFAULT_RULES = WebhookUrls(require_https=False)
_DEFAULT_PORTS = {"http": 80, "https": 443}
_NAT64 = IPv6Network("64:ff9b::/96")


def check_url(url: str) -> None:
    """When a run or a cron is created. What a name resolves to is judged at each delivery."""
    if project().http.disable_webhooks:
        parse_url(url)
    else:
        Policy(project()).check(url)


def parse_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text)
        if text.startswith("/") and not text.startswith("//"):
            return url
        if url.scheme in _DEFAULT_PORTS and url.host and 0 < port_of(url) < 2**16:
            return url
    raise Invalid("webhook: expected an http or https URL, or a path that starts with a slash.")


def host_of(url: httpx.URL) -> str:
    return url.raw_host.decode("ascii")


def port_of(url: httpx.URL) -> int:
    return _DEFAULT_PORTS[url.scheme] if url.port is None else url.port


class Policy:
    """The `webhooks.url` block. A check of a target raises Invalid, and names the key."""

    def __init__(self, config: Config) -> None:
        self._config, self._rules = config, config.webhooks.url or _DEFAULT_RULES
        self._domains = [name.lower().rstrip(".") for name in self._rules.allowed_domains or ()]

    def check(self, text: str) -> httpx.URL:
        rules = self._rules
        if len(text) > rules.max_url_length:
            raise _refusal(f"a URL of over {rules.max_url_length} characters", "max_url_length")
        url = parse_url(text)
        if url.is_relative_url:
            if rules.disable_loopback:
                raise _refusal("a relative URL", "disable_loopback")
            if self._config.http.app is None:
                raise Invalid("webhook: a relative URL needs an `http.app` to receive it.")
            return url
        host = host_of(url).rstrip(".")
        if address := _evident_address(host):
            self.check_address(url, address)
        if rules.require_https and url.scheme != "https":
            raise _refusal("plain HTTP", "require_https")
        if rules.allowed_ports is not None and port_of(url) not in rules.allowed_ports:
            raise _refusal(f"port {port_of(url)}", "allowed_ports")
        suffixes = tuple(name[1:] for name in self._domains if name.startswith("*."))
        # The end of an address names no owner, as the end of a domain does.
        is_covered = host.endswith(suffixes) and (address is None or host.endswith(".localhost"))
        if rules.allowed_domains is not None and not (self._names(url) or is_covered):
            raise _refusal(f"the host {host}", "allowed_domains")
        return url

    def check_may_get_headers(self) -> None:
        """At the start. Clients choose the URL, so only the list keeps a secret from them."""
        key = "webhooks.url.allowed_domains"
        if not self._domains:
            advice = "list the hosts that may get webhooks.headers, or any client could have them"
            raise self._config.error(key, advice)
        for name in self._domains:
            if name.startswith("*") and "." not in name.removeprefix("*."):
                advice = "Name a domain of your own, as in *.example.org"
                raise self._config.error(key, f"{name} is too wide for webhooks.headers. {advice}")

    def check_address(self, url: httpx.URL, address: Address) -> None:
        if isinstance(address, IPv6Address):
            address = _embedded_ipv4(address) or address
        if address.is_loopback:
            if self._rules.disable_loopback:
                raise _refusal("a loopback address", "disable_loopback")
        elif address.is_link_local:
            raise Invalid("webhook: a link-local address is never allowed.")
        elif address.is_unspecified or address.is_multicast or address.is_reserved:
            raise Invalid("webhook: the address is not that of a host.")
        elif _is_private(address) and not self._names(url):
            raise _refusal(
                "a private address, unless its host is listed in full,", "allowed_domains"
            )

    def _names(self, url: httpx.URL) -> bool:
        return any(host.rstrip(".") in self._domains for host in (host_of(url), url.host))


def _refusal(what: str, key: str) -> Invalid:
    return Invalid(f"webhook: {what} is not allowed (webhooks.url.{key} in langgraph.json).")


def _evident_address(host: str) -> Address | None:
    if host.rpartition(".")[2] == "localhost":
        return IPv4Address("127.0.0.1")
    try:
        # Unlike `ipaddress`, it reads what resolvers read: 127.1, 0x7f000001, 2130706433.
        return ip_address(host if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return None


def _embedded_ipv4(address: IPv6Address) -> IPv4Address | None:
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour


def _is_private(address: Address) -> bool:
    return not address.is_global or (isinstance(address, IPv6Address) and address.is_site_local)
