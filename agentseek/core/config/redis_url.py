"""Reading `REDIS_URL` once, for Celery and for Channels. Their own parsers disagree."""

import ssl
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote, urlsplit

_EXPECTED = "expected redis://user:password@host:port/number, or rediss:// for TLS"
_CHECKS = {"none": ssl.CERT_NONE, "optional": ssl.CERT_OPTIONAL, "required": ssl.CERT_REQUIRED}
# The options of a connection that Celery takes under the same names.
_FOR_CELERY = (
    *("socket_timeout", "socket_connect_timeout", "socket_keepalive"),
    *("health_check_interval", "retry_on_timeout", "max_connections", "client_name"),
)


@dataclass(frozen=True)
class RedisUrl:
    # The options, as redis-py's connections take them.
    options: dict[str, Any]
    is_tls: bool
    # Pub/sub ignores the database's number, so the names of channels carry it.
    channel_suffix: str

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raises ValueError, whose message never repeats the URL: it may hold a password."""
        # Imported here, since a server without Redis never needs the library.
        from redis.connection import Connection, SSLConnection, parse_url

        try:
            parts, options = urlsplit(url), dict(parse_url(url))
        except ValueError:
            raise ValueError(_EXPECTED) from None
        number = parts.path.strip("/")
        if parts.scheme not in ("redis", "rediss") or (number and not number.isdecimal()):
            raise ValueError(_EXPECTED)
        options.pop("connection_class", None)
        if is_tls := parts.scheme == "rediss":
            # Celery's manual writes CERT_REQUIRED, and redis-py's writes required.
            check = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
            if check not in _CHECKS:
                raise ValueError(f"ssl_cert_reqs must be one of {', '.join(_CHECKS)}")
            options["ssl_cert_reqs"] = _CHECKS[check]
            options.setdefault("ssl_check_hostname", check != "none")
        own = {name: value for name, value in options.items() if name != "max_connections"}
        try:
            # Making a connection checks its options, and does not connect.
            (SSLConnection if is_tls else Connection)(**own)
        except TypeError as error:
            raise ValueError(f"Redis has no such option: {str(error).split()[-1]}") from None
        return cls(options, is_tls, f"/{options['db']}" if options.get("db") else parts.path)

    def channels_host(self) -> dict[str, Any]:
        """For the `hosts` of a channel layer."""
        from redis.asyncio.connection import SSLConnection

        return self.options | ({"connection_class": SSLConnection} if self.is_tls else {})

    def broker_url(self) -> str:
        """Only the address. Celery gets the rest from `broker_tls` and `transport_options`."""
        user, password = (quote(self.options.get(x, ""), safe="") for x in ("username", "password"))
        host = self.options.get("host", "localhost")
        address = f"{f'[{host}]' if ':' in host else host}:{self.options.get('port', 6379)}"
        login = f"{user}:{password}@" if user or password else ""
        return f"redis://{login}{address}/{self.options.get('db', 0)}"

    def broker_tls(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name.startswith("ssl_")}

    def transport_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name in _FOR_CELERY}
