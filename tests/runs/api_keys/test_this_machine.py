"""With no `auth` and no key, only a caller on this machine gets in."""

import httpx
import pytest
from langgraph_sdk import Auth
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from agentseek.web.application import Front, from_outside
from tests.runs.api_keys.support import AFAR, LANGSMITH_KEY, UNKNOWN_KEY, project

HERE = [
    {},
    {"host": "localhost"},
    {"host": "LocalHost.:2024"},
    {"host": "app.localhost:2024"},
    {"host": "[::1]:2024"},
    {"x-api-key": LANGSMITH_KEY},
    {"x-api-key": UNKNOWN_KEY},
    {"authorization": "Bearer unused"},
    {"origin": "http://localhost:3000"},
    {"origin": "https://smith.langchain.com"},
    # A front end's development server, passing on the request of a browser on this machine.
    {"x-forwarded-for": "::ffff:127.0.0.1, ::1", "x-forwarded-host": "localhost:3000"},
    {"x-real-ip": "127.0.0.1", "x-forwarded-proto": "http"},
    {"forwarded": 'for="[::1]:4711";proto=http;host=localhost, for=127.0.0.1'},
]
ELSEWHERE = [
    AFAR,
    {"x-forwarded-for": "127.0.0.1, 203.0.113.7"},
    {"x-forwarded-for": "203.0.113.7, 127.0.0.1"},
    [("x-forwarded-for", "127.0.0.1"), ("x-forwarded-for", "203.0.113.7")],
    {"x-forwarded-for": "unknown"},
    {"x-forwarded-for": ""},
    {"x-forwarded-for": "127.0.0.1", "x-real-ip": "203.0.113.7"},
    {"cf-connecting-ip": "203.0.113.7"},
    {"true-client-ip": "203.0.113.7"},
    {"forwarded": "for=203.0.113.7"},
    {"forwarded": 'for=127.0.0.1, For="[2001:db8::1]:4711"'},
    {"forwarded": "for=_hidden"},
    {"forwarded": "for=127.0.0.1;host=agents.example"},
    {"x-forwarded-for": "127.0.0.1", "x-forwarded-host": "agents.example"},
    # Proxies that do not say for whom they speak.
    {"x-forwarded-proto": "https"},
    {"forwarded": "proto=https"},
    {"via": "1.1 proxy"},
    # Names that a web page has rebound to this machine.
    {"host": "rebound.example", "origin": "http://rebound.example"},
    {"host": "localhost.rebound.example", "sec-fetch-site": "same-origin"},
    {"host": "127.0.0.1.rebound.example"},
    {"host": "notlocalhost"},
    {"host": ""},
    AFAR | {"x-api-key": LANGSMITH_KEY},
    AFAR | {"x-api-key": UNKNOWN_KEY},
    AFAR | {"x-auth-scheme": "langsmith"},
]
CLAIM = {"x-forwarded-for": "127.0.0.1"}


def status(http, headers=None):
    return http.post("/threads/search", headers=headers).status_code


def status_for_peer(server, app, peer, headers=None, reached="127.0.0.1"):
    """With no socket. `reached` is the server's own address, to which the peer has connected."""

    async def ask():
        transport = httpx.ASGITransport(app, client=peer and (peer, 50000))
        async with httpx.AsyncClient(transport=transport, base_url=f"http://{reached}") as http:
            sent = {"host": "localhost", **(headers or {})}
            return (await http.post("/threads/search", headers=sent)).status_code

    return server.call(ask())


def test_the_headers_tell_a_caller_here_from_one_elsewhere(serve):
    http = serve(**project()).http()

    assert [x for x in HERE if status(http, x) != 200] == []
    assert [x for x in ELSEWHERE if status(http, x) != 401] == []
    assert status(http, {"origin": "https://page.example"}) == 403


def test_only_a_loopback_peer_is_on_this_machine(serve):
    server = serve(**project())
    here = ("127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1")
    elsewhere = ("203.0.113.7", "172.17.0.1", "::ffff:203.0.113.7", "2001:db8::1", None)

    assert {status_for_peer(server, Front(), peer) for peer in here} == {200}
    assert {status_for_peer(server, Front(), peer) for peer in elsewhere} == {401}


def test_a_peer_that_is_trusted_as_a_proxy_cannot_claim_to_be_this_machine(serve):
    server = serve(**project(), FORWARDED_ALLOW_IPS="*")
    uvicorn = ProxyHeadersMiddleware(from_outside(), trusted_hosts="*")

    assert status_for_peer(server, Front(), "203.0.113.7", CLAIM) == 401
    assert status_for_peer(server, uvicorn, "203.0.113.7", CLAIM, reached="203.0.113.1") == 401
    assert status_for_peer(server, uvicorn, "127.0.0.1", CLAIM) == 200


def test_the_refusal_says_how_to_get_a_key_and_the_open_routes_stay_open(serve):
    http = serve(**project()).http(**AFAR, host="agents.example")

    refusal = http.post("/threads")

    assert "agentseek-api createkey NAME" in refusal.json()["detail"]
    assert refusal.headers["www-authenticate"] == "Bearer"
    paths = ("/", "/ok", "/info", "/metrics", "/docs", "/openapi.json", "/admin/login/")
    assert {http.get(path).status_code for path in paths} == {200}
    schemes = http.get("/openapi.json").json()["components"]["securitySchemes"]
    assert schemes["apiKey"]["name"] == "x-api-key"


def test_open_access_lets_everyone_in_but_no_foreign_page(serve):
    http = serve(**project(), OPEN_ACCESS="true").http()

    assert [x for x in ELSEWHERE if status(http, x) != 200] == []
    assert status(http, {"origin": "https://page.example"}) == 403


@pytest.mark.parametrize(("open_access", "from_afar"), [("false", 401), ("true", 200)])
def test_studios_header_skips_authenticate_only_for_a_trusted_caller(serve, open_access, from_afar):
    auth, studio = Auth(), {"x-auth-scheme": "langsmith"}
    auth.authenticate(lambda: None)
    http = serve(**project(), auth=auth, AGENTSEEK_DEV="1", OPEN_ACCESS=open_access).http()

    assert (status(http, studio), status(http, studio | AFAR)) == (200, from_afar)
    assert (status(http), status(http, AFAR)) == (401, 401)
