"""Forwarded, oddly named and very large headers."""

import pytest
from websockets.sync.client import connect

MAX_HEADER_BYTES = 65536
APP = """
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route, WebSocketRoute

async def seen(request):
    return JSONResponse([request.url.scheme, request.client.host, request.headers.get("api_key")])

async def socket(websocket):
    await websocket.accept()
    await websocket.send_json([websocket.url.scheme, websocket.headers.getlist("api_key")])

app = Starlette(routes=[Route("/seen", seen), WebSocketRoute("/socket", socket)])
"""
FORWARDED = {"X-Forwarded-Proto": "https", "X-Forwarded-For": "192.0.2.1, 192.0.2.2:99, 10.0.0.5"}


@pytest.fixture
def site(serve):
    config = {"http": {"app": "./site_app.py:app"}}
    return lambda **variables: serve("manual", config, {"site_app.py": APP}, **variables)


@pytest.mark.parametrize(
    ("trusted", "client"),
    [
        ("", "10.0.0.5"),
        ("127.0.0.1, 10.0.0.0/8", "192.0.2.2"),
        ("*", "192.0.2.1"),
        ("10.0.0.0/8", "127.0.0.1"),
    ],
)
def test_a_custom_route_sees_the_client_behind_trusted_proxies(site, trusted, client):
    http = site(FORWARDED_ALLOW_IPS=trusted).http()

    assert http.get("/seen", headers=FORWARDED).json()[:2] == ["https", client]
    assert http.get("/seen").json()[:2] == ["http", "127.0.0.1"]


def test_a_header_with_an_underscore_arrives(site):
    server, headers = site(), FORWARDED | {"api_key": "k"}

    assert server.http(**headers).get("/seen").json()[2] == "k"
    with connect(f"ws{server.url[4:]}/socket", additional_headers=headers, proxy=None) as socket:
        assert socket.recv(30) == '["wss",["k"]]'


@pytest.mark.parametrize("count", [1, 100])
def test_large_headers_are_taken_up_to_a_limit_and_then_get_431(site, count):
    http = site().http()

    def send(size):
        return http.get("/ok", headers={f"x-{n}": "a" * (size // count) for n in range(count)})

    assert send(MAX_HEADER_BYTES - 2000).status_code == 200
    for size in (MAX_HEADER_BYTES, 10 * MAX_HEADER_BYTES):
        refusal = send(size)
        assert (refusal.status_code, str(MAX_HEADER_BYTES) in refusal.text) == (431, True)
