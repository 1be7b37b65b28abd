"""The keys of `http` and `checkpointer.serde`: their defaults, and each one obeyed."""

from uuid import uuid4

import pytest

STUDIO, APP, ELSEWHERE = (
    "https://smith.langchain.com",
    "https://app.example",
    "https://else.example",
)
READABLE = {"location", "content-location", "x-pagination-total", "x-pagination-next"}
AUTH = """
from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(request):
    return request.cookies.get("user") or request.headers.get("authorization")
"""


@pytest.fixture
def plain(serve):
    ignored = {"python_version": "3.12", "dockerfile_lines": ["RUN x"], "$schema": "x"}
    return serve("http", ignored | {"grahps": {}, "http": {"corz": {}}})


@pytest.fixture
def tuned(serve):
    http = {
        "mount_prefix": "/v1/",
        "cors": {
            "allow_origins": [APP],
            "allow_origin_regex": r"https://\w+\.preview\.example",
            "allow_methods": ["GET", "POST"],
            "allow_headers": ["content-type"],
            "allow_credentials": True,
            "expose_headers": ["x-mine"],
            "max_age": 5,
        },
        "configurable_headers": {"includes": ["X-*", "my-token"], "excludes": ["x-private-*"]},
        "logging_headers": {"includes": ["x-*"], "excludes": ["x-colour"]},
    }
    serde = {"pickle_fallback": False, "allowed_msgpack_modules": None}
    config = {"http": http, "checkpointer": {"serde": serde}}
    deployment = serve("http", config, ALLOWED_HOSTS="127.0.0.1,.api.example")
    deployment.root, deployment.url = deployment.url, f"{deployment.url}/v1"
    return deployment


@pytest.fixture
def guarded(serve):
    """With auth, and with half of the routes disabled."""
    http = {f"disable_{name}": True for name in ("assistants", "runs", "store", "mcp")}
    config = {"auth": {"path": "./access.py:auth"}, "http": http}
    return serve("http", config, files={"access.py": AUTH})


@pytest.fixture
def bare(serve):
    """With the other half disabled, and a Starlette app that brings its own CORS."""
    http = {f"disable_{name}": True for name in ("threads", "a2a", "openai", "ui", "meta")}
    return serve("http", {"http": http | {"app": "./webapp.py:plain"}})


def preflight(server, origin, method="POST", **more):
    asked = {"origin": origin, "access-control-request-method": method}
    asked |= {f"access-control-request-{x.replace('_', '-')}": y for x, y in more.items()}
    return server.http(**asked).options("/threads")


def exposed(answer):
    return set(answer.headers["access-control-expose-headers"].split(", "))


@pytest.mark.parametrize("which", ["plain", "guarded"])
def test_studios_preflight_passes(request, which):
    server, headers = request.getfixturevalue(which), "content-type,x-auth-scheme"
    answer = preflight(server, STUDIO, headers=headers, private_network="true")
    assert answer.status_code == 200
    assert answer.headers["access-control-allow-origin"] in (STUDIO, "*")
    assert answer.headers["access-control-allow-headers"] == headers
    assert answer.headers["access-control-allow-private-network"] == "true"


def test_a_page_can_read_the_sdks_headers_on_streams_and_on_errors_too(plain, request):
    http = plain.http(origin="http://localhost:5173")
    answers = [
        http.post("/runs/stream", json={"assistant_id": "echo", "input": {}}),
        http.post("/threads/search"),
        http.get("/nowhere"),
        http.put("/threads"),
        http.post("/threads", content=b"{"),
        request.getfixturevalue("guarded").http(origin=ELSEWHERE).post("/threads"),
    ]
    assert [answer.status_code for answer in answers] == [200, 200, 404, 405, 422, 401]
    for answer in answers:
        assert answer.headers["access-control-allow-origin"] in ("http://localhost:5173", "*")
        assert exposed(answer) >= READABLE


@pytest.mark.parametrize(
    "origin", [ELSEWHERE, "http://localhost.else.example", f"{STUDIO}.example", "null"]
)
def test_without_auth_a_foreign_page_cannot_even_post_a_form(plain, origin):
    thread_id, http = str(uuid4()), plain.http(origin=origin, **{"content-type": "text/plain"})
    answer = http.post("/threads", content=f'{{"thread_id": "{thread_id}"}}')
    assert (answer.status_code, "http.cors" in answer.json()["detail"]) == (403, True)
    assert preflight(plain, origin).status_code == 403
    assert plain.http().get(f"/threads/{thread_id}").status_code == 404


def test_with_auth_any_page_may_call_but_only_our_own_brings_its_cookies(guarded):
    def status(**headers):
        return guarded.http(**headers).post("/threads").status_code

    assert status(origin=ELSEWHERE, authorization="ann") == 200
    assert status(origin=ELSEWHERE, cookie="user=ann") == 401
    assert status(origin=guarded.url, cookie="user=ann") == 200
    assert status(origin=APP, cookie="user=ann", **{"sec-fetch-site": "same-origin"}) == 200


def test_cors_is_as_configured(tuned):
    allowed = preflight(tuned, APP).headers
    assert allowed["access-control-allow-credentials"] == "true"
    assert allowed["access-control-max-age"] == "5"
    assert preflight(tuned, "https://pr1.preview.example").status_code == 200
    assert preflight(tuned, APP, "DELETE").status_code == 400
    assert preflight(tuned, APP, headers="x-other").status_code == 400
    assert preflight(tuned, STUDIO).status_code == 403
    assert exposed(tuned.http(origin=APP).get("/ok")) >= READABLE | {"x-mine"}


def test_a_custom_apps_own_cors_middleware_stands_for_http_cors(bare):
    answer = bare.http(origin=APP).get("/hello")
    assert answer.json() == {"custom": True}
    assert answer.headers["access-control-allow-credentials"] == "true"
    assert bare.http(origin=STUDIO).get("/hello").status_code == 403


def test_a_custom_catch_all_does_not_hide_the_admin(bare):
    assert bare.http().get("/other/login/").json() == {"custom": True}
    assert "password" in bare.http().get("/admin/login/").text


def test_only_the_allowed_hosts_are_served(tuned):
    assert tuned.http(host="eu.api.example").get("/ok").status_code == 200
    refused = tuned.http(host="else.example").get("/ok")
    assert (refused.status_code, "ALLOWED_HOSTS" in refused.json()["detail"]) == (400, True)


def test_the_prefix_goes_before_everything_but_ok_and_the_location_headers(tuned):
    http = tuned.http()
    assert http.post(f"{tuned.root}/threads").status_code == 404
    assert http.get(f"{tuned.root}/ok").status_code == http.get("/ok").status_code == 200
    assert http.get("/admin/login/").status_code == 200
    assert "/v1/openapi.json" in http.get("/docs").text
    thread_id = tuned.client().threads.create()["thread_id"]
    run = http.post(f"/threads/{thread_id}/runs", json={"assistant_id": "echo", "input": {}})
    assert http.get(run.headers["content-location"]).json()["run_id"] == run.json()["run_id"]


@pytest.mark.parametrize(
    ("which", "seen"), [("plain", {}), ("tuned", {"x-colour": "sent", "my-token": "sent"})]
)
def test_only_the_chosen_headers_reach_the_graph(request, which, seen):
    names = ("x-colour", "x-private-note", "x-api-key", "x-tenant-id", "my-token", "other-one")
    http = request.getfixturevalue(which).http(**dict.fromkeys(names, "sent"))
    answer = http.post("/runs/wait", json={"assistant_id": "echo", "input": {}}).json()["answer"]
    assert answer["headers"] == seen


def test_the_chosen_headers_are_on_the_requests_log_lines(tuned):
    headers = {"x-trace": "t-123", "x-colour": "teal", "x-api-key": "hush"}
    [noisy] = tuned.client().assistants.search(graph_id="noisy")
    tuned.http(**headers).get(f"/assistants/{noisy['assistant_id']}/graph").raise_for_status()
    assert "noisy [x-trace='t-123'] Building the graph" in tuned.logs()


ROUTES = {
    "assistants": ["POST /assistants/search", "POST /agents/search"],
    "threads": ["POST /threads", "POST /threads/search", "POST /threads/prune"],
    "runs": ["POST /runs", "POST /runs/wait", "POST /runs/search", "POST /runs/crons/search"],
    "store": ["POST /store/namespaces", "GET /store/items"],
    "mcp": ["POST /mcp"],
    "a2a": ["POST /a2a/echo", "GET /.well-known/agent-card.json"],
    "openai": ["GET /v1/models", "POST /v1/chat/completions"],
    "ui": ["POST /ui/echo"],
    "meta": ["GET /info", "GET /metrics", "GET /docs", "GET /openapi.json"],
}


def missing(server):
    """The groups of which the server has no route. It must have all or none of each."""
    http, found = server.http(authorization="ann"), set()
    for group, calls in ROUTES.items():
        texts = [http.request(*call.split()).text for call in calls]
        [is_missing] = {"There is no route" in text or text == "Not Found" for text in texts}
        found |= {group} if is_missing else set()
    return found


@pytest.mark.parametrize(
    ("which", "groups"),
    [
        ("plain", set()),
        ("guarded", {"assistants", "runs", "store", "mcp"}),
        ("bare", {"threads", "a2a", "openai", "ui", "meta"}),
    ],
)
@pytest.mark.slow
def test_each_disable_key_removes_its_routes_and_no_others(request, which, groups):
    assert missing(request.getfixturevalue(which)) == groups


def test_ok_outlasts_disable_meta(bare):
    assert bare.http().get("/ok").json() == {"ok": True, "services": {}}


def type_after_a_checkpoint(server, what):
    client = server.client()
    thread_id = client.threads.create()["thread_id"]
    client.runs.wait(thread_id, "keeper", input={"ask": what}, interrupt_after=["pack"])
    return client.runs.wait(thread_id, "keeper")["ask"]


def test_by_default_a_checkpoint_keeps_any_object(plain):
    assert [type_after_a_checkpoint(plain, x) for x in ("parcel", "odd")] == ["Parcel", "Odd"]


def test_serde_can_forbid_pickle_and_unlisted_classes(tuned):
    assert type_after_a_checkpoint(tuned, "parcel") == "dict"
    with pytest.raises(Exception, match="Odd"):
        type_after_a_checkpoint(tuned, "odd")


def test_an_unknown_key_gets_a_warning_and_a_build_key_none(plain):
    warnings = [line for line in plain.logs().splitlines() if "is not a key" in line]
    assert [line.split(": ")[1].split()[0] for line in warnings] == ["grahps", "http.corz"]


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"encryption": {"path": "./x.py:x"}}, "encryption.path: there is no file"),
        ({"priority": {"path": "./x.py:x"}}, "priority"),
        ({"checkpointer": {"path": "./x.py:x"}}, "checkpointer.path: this key cannot be obeyed"),
        ({"http": {"app": "./graphs.py:echo"}}, "is not a Starlette or FastAPI app"),
    ],
    ids=["encryption", "priority", "checkpointer.path", "http.app"],
)
def test_a_key_that_cannot_be_obeyed_stops_the_start(deploy, config, said):
    done = deploy("http", config).command("serve", "--host", "127.0.0.1", "-p", "0")
    assert (done.returncode, said in done.stdout) == (1, True), done.stdout
