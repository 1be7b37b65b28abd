"""Large, slow and idle clients, with no proxy in front of the server."""

import asyncio
import json
import resource
import signal
import socket
import sys
from contextlib import ExitStack
from hashlib import sha256
from http.client import HTTPResponse
from itertools import repeat
from os.path import realpath
from pathlib import Path
from random import Random
from select import POLLIN, poll

import httpx
import psutil
import pytest
from langgraph_sdk.errors import APIStatusError
from websockets.sync.client import connect

from agentseek.core.config import sizes
from agentseek.core.open_files import raise_file_limit
from agentseek.web.bodies import BodyLimit
from agentseek.web.routes import serve_routes
from tests.host.support import append, manage, start
from tests.support.memory import MEBIBYTE, on_linux, peaking_below
from tests.support.server import Deployment
from tests.support.services import eventually, free_port

LIMIT = 25 * MEBIBYTE
PIECE = b" " * MEBIBYTE
FORM = "application/x-www-form-urlencoded"
PATHS = ["/threads", "/v1/chat/completions", "/admin/login/", "/upload", "/nowhere"]
# The command, in a process with a soft and a hard limit of open files.
LIMITED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv.pop(1)), int(sys.argv.pop(1))))
from agentseek.process.cli import main
main()
"""
HOSTS_UPLOAD = """
from django.http import HttpResponse
from django.views.decorators.csrf import csrf_exempt

urlpatterns += [path("upload", csrf_exempt(lambda request: HttpResponse(len(request.read()))))]
"""
HOSTS_APP = """
from pathlib import Path

AGENTSEEK["MAX_BODY_BYTES"] = 1000
AGENTSEEK["CONFIG"]["http"]["app"] = "./notes.py:app"
Path(BASE_DIR, "notes.py").write_text('''
from fastapi import FastAPI

app = FastAPI()

@app.post("/note")
def note(body: dict): ...
''')
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("limits"), "limits") as deployment:
        deployment.start().http().post("/admin/login/")
        yield deployment


@pytest.fixture
def dial():
    """Opens connections that end with the test."""
    raise_file_limit()
    with ExitStack() as stack:

        def opened(site, sent=b""):
            address = ("127.0.0.1", httpx.URL(site.url).port)
            (connection := stack.enter_context(socket.create_connection(address, 30))).sendall(sent)
            return connection

        yield opened


def head(path, *headers):
    return "\r\n".join([f"POST {path} HTTP/1.1", "Host: 127.0.0.1", *headers, "", ""]).encode()


UPLOAD_BEGUN = head("/upload", f"Content-Length: {LIMIT}") + b" " * 110_000


def answer(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read().decode()


def has_spoken(connection, seconds=0):
    (waiting := poll()).register(connection, POLLIN)
    return bool(waiting.poll(1000 * seconds))


def temporary_files(process):
    return sum("(deleted)" in realpath(link) for link in Path(f"/proc/{process.pid}/fd").iterdir())


def serve_limited(site, soft, hard):
    site.url = f"http://127.0.0.1:{(port := free_port())}"
    command = ["serve", "--host", "127.0.0.1", "-p", str(port)]
    return site.spawn([sys.executable, "-c", LIMITED, str(soft), str(hard), *command], site.url)


@pytest.mark.processes
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("expects", [[], ["Expect: 100-continue"]], ids=["plain", "expecting"])
def test_a_declared_length_is_refused_before_the_body_is_sent(site, dial, path, expects):
    connection = dial(site, head(path, f"Content-Length: {LIMIT + 1}", *expects))

    assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 413"
    assert "MAX_BODY_BYTES" in answer(connection)[1]


@pytest.mark.processes
def test_a_client_that_expects_it_is_asked_for_a_body_that_fits(site, dial):
    connection = dial(site, head("/threads", "Content-Length: 2", "Expect: 100-continue"))
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"

    connection.sendall(b"{}")

    assert answer(connection)[0] == 200


@on_linux
@pytest.mark.processes
@pytest.mark.parametrize("path", PATHS)
def test_a_chunked_body_is_refused_as_it_passes_the_limit(site, dial, path):
    connection = dial(site, head(path, "Transfer-Encoding: chunked"))

    with peaking_below(20 * MEBIBYTE, site.server):
        for _ in range(26):
            connection.sendall(b"%x\r\n%b\r\n" % (MEBIBYTE, PIECE))
        assert answer(connection)[0] == 413

    assert temporary_files(site.server) == 0


@pytest.mark.processes
async def test_the_sdks_and_a_page_can_read_the_refusal(site):
    metadata, origin = {"text": "a" * 2 * LIMIT}, "https://app.example"

    with pytest.raises(APIStatusError, match="MAX_BODY_BYTES"):
        site.client().threads.create(metadata=metadata)
    with pytest.raises(APIStatusError, match="MAX_BODY_BYTES"):
        await site.async_client().threads.create(metadata=metadata)
    refusal = site.http(origin=origin).post("/upload", content=repeat(PIECE, 50))
    assert (refusal.status_code, refusal.headers["access-control-allow-origin"]) == (413, "*")


@pytest.mark.processes
@pytest.mark.parametrize("size", [100_000, 100_001, 3 * MEBIBYTE + 1])
def test_bodies_arrive_whole_and_the_connection_is_used_again(site, size):
    body = Random(size).randbytes(size)

    with site.http() as http:
        for content in (body, iter([body[:7], body[7:]])):
            assert http.post("/upload", content=content).json() == sha256(body).hexdigest()


@on_linux
def test_a_custom_route_takes_an_upload_under_a_raised_limit_in_pieces(deploy):
    site = deploy("limits", MAX_BODY_BYTES=300 * MEBIBYTE).start()

    with peaking_below(50 * MEBIBYTE, site.server):
        assert site.http().post("/upload", content=repeat(PIECE, 200)).status_code == 200

    eventually(lambda: temporary_files(site.server), 0)


@on_linux
@pytest.mark.processes
@pytest.mark.parametrize("path", ["/threads", "/admin/login/", "/nowhere"])
def test_a_form_takes_no_more_memory_than_json(site, path):
    http = site.http(cookie=f"csrftoken={'t' * 32}")

    with peaking_below(120 * MEBIBYTE, site.server):
        fields = http.post(path, content=b"a=bc&" * 4_800_000, headers={"Content-Type": FORM})
        file = http.post(path, files={"file": b"a\n" * 12_000_000})

    assert (fields.is_client_error, file.is_client_error) == (True, True)


@pytest.mark.processes
def test_a_custom_route_reads_forms(site):
    http, fields = site.http(), {"name": "Ann"}

    assert http.post("/form", data=fields).json() == fields
    assert http.post("/form", data=fields, files={"file": PIECE}).json()["file"] == MEBIBYTE


@on_linux
@pytest.mark.processes
def test_a_socket_that_outruns_its_route_is_held_back(site):
    with (
        connect(f"ws{site.url[4:]}/count", proxy=None) as counter,
        peaking_below(100 * MEBIBYTE, site.server),
    ):
        for message in [*repeat(2 * PIECE, 100), b""]:
            counter.send(message)
        assert json.loads(counter.recv(60)) == 200 * MEBIBYTE


@pytest.mark.slow
def test_silent_and_trickling_clients_are_closed_but_no_stream_is(serve, dial, monkeypatch):
    monkeypatch.setattr(sizes, "STALL_SECONDS", 1)
    site = serve("limits")
    thread = site.client().threads.create()["thread_id"]
    with site.http().stream("GET", f"/threads/{thread}/stream") as stream:
        silent = dial(site)
        for sent in (UPLOAD_BEGUN, b"GET /ok HTTP/1.1\r\nHost: "):
            trickling = dial(site, sent)
            while not has_spoken(trickling, 0.1):
                trickling.sendall(b"a")
            assert answer(trickling)[0] == 408
        assert silent.recv(1) == b""

        site.client().runs.create(thread, "chat", input={"messages": []})
        assert any("run_id" in line for line in stream.iter_lines())


@pytest.mark.slow
def test_a_stalled_body_is_refused_under_a_server_that_has_no_timeout(serve, monkeypatch):
    site, sent = serve("limits"), []
    monkeypatch.setattr(sizes, "STALL_SECONDS", 0.01)
    scope = {"type": "http", "method": "POST", "path": "/threads", "headers": []}

    async def send(message):
        sent.append(message.get("status"))

    site.call(BodyLimit(serve_routes)(scope, asyncio.Queue().get, send))

    assert sent == [408, None]


@on_linux
@pytest.mark.parametrize("command", ["serve", "runworker"])
def test_a_process_raises_its_limit_of_open_files(deploy, services_for, command):
    site = deploy("limits", **services_for("cluster"), HOST="127.0.0.1", PORT=0)

    process = site.spawn([sys.executable, "-c", LIMITED, "256", "900", command])

    process.wait_for("is serving" if command == "serve" else " is ready for ")
    assert resource.prlimit(process.pid, resource.RLIMIT_NOFILE) == (900, 900)


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET /ok HT", UPLOAD_BEGUN],
    ids=["silent", "half a request", "stalled upload"],
)
def test_idle_connections_make_way_for_requests_and_runs(deploy, dial, sent):
    site = deploy("limits")
    server = serve_limited(site, 256, 256).ready()
    thread = site.client().threads.create()["thread_id"]
    with site.http().stream("GET", f"/threads/{thread}/stream") as stream:
        for _ in range(300):
            dial(site, sent)

        assert site.http().get("/ok").status_code == 200
        assert psutil.Process(server.pid).num_fds() < 200
        assert site.client().runs.wait(thread, "chat", input={"messages": []})["messages"]
        assert any("run_id" in line for line in stream.iter_lines())


def test_a_new_connection_outlasts_earlier_uploads_that_the_server_reads_late(deploy, dial):
    site = deploy("limits")
    server = serve_limited(site, 256, 256).ready()
    server.signal(signal.SIGSTOP)
    uploads, client = [dial(site, UPLOAD_BEGUN) for _ in range(90)], dial(site)
    server.signal(signal.SIGCONT)
    # Clients have 128 files, and an upload takes two.
    eventually(lambda: sum(map(has_spoken, uploads)) >= 90 - 64)

    client.sendall(head("/threads", "Content-Length: 2") + b"{}")

    assert answer(client)[0] == 200


def test_an_upload_that_has_just_begun_outlasts_a_burst_of_connections(deploy, dial):
    site = deploy("limits")
    serve_limited(site, 256, 256).ready()
    client = dial(site, head("/threads", "Content-Length: 2", "Expect: 100-continue"))
    assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    silent = [dial(site) for _ in range(150)]
    eventually(lambda: sum(map(has_spoken, silent)) >= 150 - 128)

    client.sendall(b"{}")

    assert answer(client)[0] == 200


def test_a_server_full_of_streams_says_so_and_recovers(deploy, dial):
    site = deploy("limits")
    serve_limited(site, 200, 200).ready()
    thread = site.client().threads.create()["thread_id"]
    request = head(f"/threads/{thread}/stream").replace(b"POST", b"GET")
    with connect(f"ws{site.url[4:]}/count", proxy=None):
        streams = []
        while (stream := dial(site, request)).recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200":
            streams.append(stream)
        assert (len(streams), "open files" in answer(stream)[1]) == (99, True)

    eventually(lambda: site.http().get("/ok").status_code, 200)


@pytest.mark.parametrize(("server", "own_page"), [("uvicorn", 200), ("serve", 413)])
def test_inside_a_host_the_limit_holds_for_our_routes(deploy, dial, server, own_page):
    project = deploy("host")
    append(project, "mysite/urls.py", HOSTS_UPLOAD)
    append(project, "mysite/settings.py", HOSTS_APP)
    manage(project, "migrate")
    start(project, server)

    for path in ("/api/agents/threads", "/api/agents/note"):
        declared = dial(project, head(path, "Content-Length: 1001"))
        chunked = dial(project, head(path, "Transfer-Encoding: chunked") + b"fff\r\n" + b" " * 1001)
        assert (answer(declared)[0], answer(chunked)[0]) == (413, 413)
    assert project.http().post("/upload", content=b" " * 1001).status_code == own_page
    assert "Traceback" not in project.logs()
