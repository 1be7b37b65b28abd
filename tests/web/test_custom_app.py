"""`http.app`, and `get_client()` with no URL."""

import json

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.in_process import InProcess

AUTH = {"path": "./access.py:auth"}
ALICE = {"authorization": "alice"}


@pytest.fixture(scope="module")
def site(mode, services_for, tmp_path_factory):
    """Embedded, with the defaults. On the cluster, under a prefix and with auth everywhere."""
    http = {"app": "./webapp.py:app"}
    if mode == "cluster":
        http |= {
            "mount_prefix": "/v1",
            "enable_custom_route_auth": True,
            "middleware_order": "auth_first",
        }
    folder, config = tmp_path_factory.mktemp("custom"), {"http": http, "auth": AUTH}
    with InProcess(folder, "http", config, **services_for(mode)) as deployment:
        deployment.start()
        deployment.root, deployment.is_strict = deployment.url, mode == "cluster"
        deployment.url += http.get("mount_prefix", "")
        yield deployment


def test_custom_routes_win_over_the_api_but_not_over_ok(site):
    http = site.http(**ALICE)
    assert http.get("/info").json() == {"custom": True}
    assert http.get("/ok").json()["ok"] is True
    assert http.get("/nowhere").status_code == 404


def test_a_custom_route_below_admin_is_served_beside_the_admin(site):
    assert site.http(**ALICE).get("/admin/reports").json() == {"custom": True}
    assert "password" in site.http().get("/admin/login/").text


def test_a_custom_route_takes_only_its_own_method(site):
    http = site.http(**ALICE)
    assert http.get("/threads/search").json() == {"custom": True}
    assert http.post("/threads/search", json={"metadata": {"no": "such"}}).json() == []


def test_the_api_document_describes_both_kinds_of_route(site):
    document = site.http().get("/openapi.json").json()
    assert {"/notes", "/threads"} <= document["paths"].keys()
    assert "Note" in document["components"]["schemas"]


def test_its_middleware_wraps_the_api_before_or_after_authentication(site):
    signed_in, anonymous = site.http(**ALICE).post("/threads"), site.http().post("/threads")
    assert (signed_in.status_code, anonymous.status_code) == (200, 401)
    seen = [x.headers.get("x-seen-by-middleware") for x in (signed_in, anonymous)]
    assert seen == (["alice", None] if site.is_strict else ["nobody", "nobody"])
    assert site.http().get("/ok").headers["x-seen-by-middleware"] == "nobody"


def test_custom_routes_ask_for_credentials_only_when_told_to(site):
    assert site.http().get("/state").status_code == (401 if site.is_strict else 200)


def test_websockets_reach_the_app_and_the_api(site):
    url, thread_id = (
        site.url.replace("http", "ws"),
        site.client(**ALICE).threads.create()["thread_id"],
    )
    with connect(f"{url}/socket", additional_headers=ALICE) as socket:
        assert socket.recv() == "hello"
    with connect(f"{url}/threads/{thread_id}/stream/events", additional_headers=ALICE) as socket:
        wanted = {"channels": ["values"]}
        socket.send(json.dumps({"id": 1, "method": "subscription.subscribe", "params": wanted}))
        assert "subscription_id" in socket.recv()
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"{url}/socket" if site.is_strict else f"{url}/threads/{thread_id}/stream/events")


def test_a_custom_route_calls_the_api_as_its_user_or_else_as_the_server(site):
    made = site.http(**ALICE).post("/notes", json={"text": "hi"}).json()
    user = "alice" if site.is_strict else None
    assert made["thread"]["metadata"]["note"] == "hi"
    assert (made["user"], made["thread"]["metadata"].get("owner")) == (user, user)
    assert made["url"] == f"{site.url}/state"


def test_its_lifespan_runs_on_the_loop_of_the_routes_and_of_the_graphs(site):
    state = {"greeting": "hello", "on_the_lifespans_loop": True}
    client = site.client(**ALICE)
    assert site.http(**ALICE).get("/state").json() == state
    assert client.runs.wait(None, "echo", input={})["answer"]["on_the_lifespans_loop"]
    assert client.runs.wait(None, "caller", input={"ask": "a custom route"})["answer"] == state


@pytest.mark.parametrize("how", ["at import", "on another loop"])
def test_a_node_streams_another_run_through_get_client(site, how, tmp_path):
    given = {"ask": how, "answer": str(tmp_path / "gate")}
    assert site.client(**ALICE).runs.wait(None, "caller", input=given)["answer"] == "through"


def test_a_client_in_a_node_keeps_its_timeout(site, tmp_path):
    given = {"ask": "impatiently", "answer": str(tmp_path / "gate")}
    with pytest.raises(Exception, match="ReadTimeout"):
        site.client(**ALICE).runs.wait(None, "caller", input=given)
    (tmp_path / "gate").touch()


def test_a_node_calls_the_api_as_the_user_of_its_run(site):
    made = site.client(**ALICE).runs.wait(None, "caller", input={"ask": "a thread"})["answer"]
    assert made["metadata"] == {"owner": "alice"}


def test_noauth_is_no_way_in(site):
    for url in (f"{site.root}/noauth/threads", f"{site.url}/noauth/threads"):
        assert site.http().post(url).status_code in (401, 404)
        assert site.http(**ALICE).post(url).status_code == 404


def test_a_client_that_leaves_a_stream_is_heard_through_the_middleware(site, tmp_path):
    client = site.client(**ALICE)
    thread_id = client.threads.create()["thread_id"]
    body = {"assistant_id": "gated", "input": {"ask": str(tmp_path / "never")}}
    body |= {"on_disconnect": "cancel", "stream_mode": "custom"}
    with site.http(**ALICE).stream("POST", f"/threads/{thread_id}/runs/stream", json=body) as sent:
        next(line for line in sent.iter_lines() if "at the gate" in line)
    [run] = client.runs.list(thread_id)
    client.runs.join(thread_id, run["run_id"])
    assert client.runs.get(thread_id, run["run_id"])["status"] == "interrupted"


def test_its_lifespan_ends_with_each_process(deploy, mode, services_for):
    site = deploy("http", {"http": {"app": "./webapp.py:app"}}, **services_for(mode)).start()
    for process in site.processes:
        process.popen.terminate()
    for process in site.processes:
        assert process.popen.wait(60) == 0
        assert "The lifespan has ended." in process.log()


def test_a_lifespan_that_fails_stops_the_start(deploy):
    project = deploy("http", {"http": {"app": "./webapp.py:failing"}})
    done = project.command("serve", "--host", "127.0.0.1", "-p", "0")
    assert done.returncode == 1
    assert "http.app: its lifespan failed" in done.stdout
    assert "the cache is not there" in done.stdout
