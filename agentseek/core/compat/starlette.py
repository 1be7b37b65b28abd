"""CORS for a public page, such as Studio, that calls a server on a private network."""

from typing import Any

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response

_ASKS = "access-control-request-private-network"


class PrivateNetworkCORS(CORSMiddleware):
    """As `allow_private_network=True`, which older releases lack."""

    def preflight_response(self, request_headers: Headers) -> Response:
        others: Any = [pair for pair in request_headers.raw if pair[0] != _ASKS.encode()]
        response = super().preflight_response(Headers(raw=others))
        if _ASKS in request_headers and response.status_code == 200:
            response.headers["Access-Control-Allow-Private-Network"] = "true"
        return response
