"""The documented nginx configuration, and the documented rolling deploy behind it."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest
from langgraph_sdk import get_sync_client
from websockets.sync.client import connect

from tests.manual.pages import text_of
from tests.support.server import Deployment
from tests.support.services import eventually, free_port, program

pytestmark = pytest.mark.xdist_group("proxy")

ENDLESS = {"recursion_limit": 100_000}

pytestmark = pytest.mark.processes


class Nginx:
    def __init__(self, project):
        command = program("nginx", "apt-get install nginx-light")
        self.port, self.file = free_port(), project.folder / "nginx.conf"
        self.url = f"http://127.0.0.1:{self.port}"
        self.configure(project.port)
        self.process = project.spawn(
            [command, "-p", project.folder, "-c", self.file, "-e", "stderr"]
        )
        self.process.wait_for("start worker process ")

    def configure(self, upstream_port):
        site = text_of("examples/deploy/nginx.conf")
        site = site.replace(":2024;", f":{upstream_port};").replace(":8080;", f":{self.port};")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        self.file.write_text(
            "daemon off; pid nginx.pid; error_log stderr notice; events {}\n"
            f"http {{ access_log off; {folders}\n{site}}}"
        )

    def move_to(self, upstream_port):
        self.configure(upstream_port)
        self.process.signal(signal.SIGHUP)
        self.process.wait_for("gracefully shutting down")

    def client(self):
        return get_sync_client(url=self.url, api_key=None, timeout=60)


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxied")
    with Deployment(folder, "manual", ALLOWED_HOSTS="127.0.0.1") as project:
        yield Nginx(project.start())


def test_events_pass_the_proxy_as_they_happen(proxied, tmp_path):
    client, gate = proxied.client(), tmp_path / "gate"
    given = {"until": str(gate), "count": 0}
    # In this mode nothing follows the first event, so a buffer would never fill and let it go.
    parts = client.runs.stream(None, "counter", input=given, config=ENDLESS, stream_mode="custom")

    assert next(parts).event == "metadata"
    gate.touch()
    assert list(parts) == []


def test_a_websocket_passes_the_proxy(proxied):
    thread = proxied.client().threads.create()["thread_id"]
    start = {"assistant_id": "counter", "input": {"until": ".", "count": 0}}
    commands = {"subscription.subscribe": {"channels": ["values"]}, "run.start": start}
    url = f"ws://127.0.0.1:{proxied.port}/threads/{thread}/stream/events"

    with connect(url, origin=proxied.url, proxy=None) as socket:
        for number, (method, params) in enumerate(commands.items()):
            socket.send(json.dumps({"id": number, "method": method, "params": params}))
        messages = [json.loads(socket.recv(60)) for _ in range(4)]

    assert [x["params"]["data"]["count"] for x in messages if x["type"] == "event"] == [0, 1]


def test_the_proxy_shows_health_and_hides_metrics(proxied):
    assert httpx.get(f"{proxied.url}/ok").json()["ok"]
    assert httpx.get(f"{proxied.url}/metrics").status_code == 404


# A stream may be cut before its first event. With no id we replay it from the start.
@pytest.mark.filterwarnings("ignore:Reconnecting without a Last-Event-ID")
def test_a_rolling_deploy_under_load_fails_no_run_and_breaks_no_stream(deploy, services_for):
    project = deploy("manual", **services_for("cluster")).start()
    old_server, old_worker = project.processes
    proxy, gate = Nginx(project), project.folder / "gate"
    client, is_over, streams = proxy.client(), threading.Event(), [[] for _ in range(6)]

    def follow(parts):
        thread = client.threads.create()["thread_id"]
        given = {"until": str(gate), "count": 0}
        modes = {"stream_mode": "updates", "config": ENDLESS}
        for part in client.runs.stream(thread, "counter", input=given, **modes):
            parts.append(part)

    def keep_asking():
        answers = []
        while not is_over.is_set():
            thread = client.threads.create()["thread_id"]
            given = {"until": ".", "count": 0}
            run_id = client.runs.create(thread, "counter", input=given)["run_id"]
            answers.append(list(client.runs.join_stream(thread, run_id))[-1].data.get("count"))
        return answers

    def wait_for_progress():
        before = [len(parts) for parts in streams]
        eventually(lambda: all(len(x) > n + 1 for x, n in zip(streams, before, strict=True)))

    with ThreadPoolExecutor(10) as pool:
        followers = [pool.submit(follow, parts) for parts in streams]
        askers = [pool.submit(keep_asking) for _ in range(4)]
        try:
            wait_for_progress()
            project.worker()
            assert old_worker.stop() == 0
            project.serve()
            proxy.move_to(project.port)
            assert old_server.stop() == 0
            wait_for_progress()
        finally:
            is_over.set()
            gate.touch()

    for asker in askers:
        assert set(asker.result()) == {1}
    for follower, parts in zip(followers, streams, strict=True):
        follower.result()
        assert [int(part.id) for part in parts] == list(range(len(parts)))
        assert [x.data["attempt"] for x in parts if x.event == "metadata"][:2] == [1, 2]
        counts = [part.data["tick"]["count"] for part in parts if part.event == "updates"]
        assert counts == list(range(1, len(counts) + 1))
    with project.http() as http:
        runs = http.get("/metrics?format=json").json()["runs"]
    assert {status for status, count in runs.items() if count} == {"success"}
    with psycopg.connect(project.environment["DATABASE_URL"]) as connection:
        others = "datname = current_database() AND pid <> pg_backend_pid() AND usename IS NOT NULL"
        [held] = connection.execute(f"SELECT count(*) FROM pg_stat_activity WHERE {others}")
    assert held[0] <= 8 + 9
