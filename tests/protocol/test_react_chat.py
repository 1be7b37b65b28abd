"""examples/react-chat in Chromium, and the generative UI that it uses."""

import json
import shutil
import subprocess
import threading
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.server import Deployment
from tests.support.services import chromium, need

EXAMPLE = Path(__file__).parents[2] / "examples" / "react-chat"
NOT_SOURCES = shutil.ignore_patterns("node_modules", ".agentseek", "dist")
START = "You asked for a <b>kettle</b>. We have"
REPLY = (
    f"{START} that in stock. Reload the page while I am talking, and you will not miss a word. "
    "Now I need your approval."
)
# The example's graph, with a model that stops in mid-reply for as long as a file exists.
HELD = """
import os, time
from agent.graph import build
from agent.model import Shopkeeper

class Held(Shopkeeper):
    def _stream(self, *args, **kwargs):
        for chunk in super()._stream(*args, **kwargs):
            yield chunk
            while chunk.text == " have" and os.path.exists("hold"):
                time.sleep(0.02)

graph = build(Held(seconds_per_word=0.01))
"""
AUTH = """
from langgraph_sdk import Auth

auth = Auth()

@auth.authenticate
def authenticate(authorization):
    return authorization
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A copy of the example, with its packages and its page built."""
    if not shutil.which("npm"):
        need("Node", "apt-get install nodejs npm")
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("ui") / "chat", ignore=NOT_SOURCES)
    for command in ("ci --prefer-offline --no-audit --ignore-scripts", "run build"):
        done = subprocess.run(["npm", *command.split()], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def shop(installed):
    config = {"graphs": {"shop": "./held.py:graph"}}
    with Deployment(installed, config=config, files={"held.py": HELD}) as deployment:
        yield deployment.start()


@pytest.fixture(scope="module")
def page_url(shop):
    public = shop.folder / "public"
    index = public / "index.html"
    index.write_text(index.read_text().replace("http://127.0.0.1:2024", shop.url))
    handler = partial(SimpleHTTPRequestHandler, directory=public)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    arguments = ["--disable-background-networking"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium(), args=arguments)


@pytest.mark.parametrize("query", ["hook=sdk", "hook=react", "hook=react&transport=websocket"])
def test_the_page_streams_survives_a_reload_approves_and_shows_a_component(
    shop, page_url, browser, query
):
    hold, errors = shop.folder / "hold", []
    hold.touch()
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.goto(f"{page_url}?{query}")
        replies = page.locator("p.ai")

        page.get_by_label("Message").fill("a <b>kettle</b>")
        page.get_by_role("button", name="Send").click()
        expect(replies).to_have_text([START])
        page.reload()
        expect(replies).to_have_text([START])
        hold.unlink()
        expect(page.get_by_text("Order a <b>kettle</b>?")).to_be_visible()
        assert replies.all_text_contents() == [REPLY]

        page.get_by_role("button", name="Approve").click()
        receipt = page.get_by_text("Ordered: a <b>kettle</b>")
        expect(receipt).to_have_css("border-top-style", "dashed")
        expect(replies).to_have_text([REPLY, "It is on its way."])

        # The thread's first turn, with its question and its endings, is replayed this time.
        hold.touch()
        page.reload()
        expect(receipt).to_be_visible()
        page.get_by_label("Message").fill("a cup")
        page.get_by_role("button", name="Send").click()
        so_far = [REPLY, "It is on its way.", "You asked for a cup. We have"]
        expect(replies).to_have_text(so_far)
        page.reload()
        expect(replies).to_have_text(so_far)
        hold.unlink()
        expect(page.get_by_text("Order a cup?")).to_be_visible()
        page.get_by_role("button", name="Decline").click()
        expect(replies.last).to_have_text("Nothing was ordered.")
        expect(page.locator("p.human")).to_have_text(["a <b>kettle</b>", "a cup"])
        expect(page.get_by_role("alert")).to_have_count(0)
    assert errors == []


def test_the_lock_file_names_no_registry():
    packages = json.loads((EXAMPLE / "package-lock.json").read_text())["packages"]

    assert [name for name, package in packages.items() if "resolved" in package] == []


def tags(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: found.append((name, dict(attributes)))
    parser.feed(html)
    return found


def test_a_components_name_stays_text_and_unknown_names_are_404(shop):
    name, http = "\"'></script><img src=x>\\", shop.http()

    [(link, _), (script, attributes)] = tags(http.post("/ui/shop", json={"name": name}).text)

    assert (link, script) == ("link", "script")
    render = f'__LGUI_shop.render({json.dumps(name)}, "{{{{shadowRootId}}}}")'
    assert attributes["onload"] == f"this.isConnected && {render}"
    assert http.post("/ui/other", json={"name": "receipt"}).status_code == 404
    for file in ("other.js", "..%2F..%2Fsources.sha256"):
        assert http.get(f"/ui/shop/{file}").status_code == 404


@pytest.fixture
def project(deploy):
    """The example's sources, with no packages."""

    def make(config=None, files=None):
        deployment = deploy(files=files)
        shutil.copytree(EXAMPLE, deployment.folder, ignore=NOT_SOURCES, dirs_exist_ok=True)
        file = deployment.folder / "langgraph.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | (config or {})))
        return deployment

    return make


def test_servers_share_one_build_until_a_source_changes(project, installed):
    config = {"auth": {"path": "./access.py:auth"}, "http": {"mount_prefix": "/api"}}
    deployment = project(config, {"access.py": AUTH})
    (deployment.folder / "node_modules").symlink_to(installed / "node_modules")
    servers = [deployment.serve(wait=False) for _ in range(2)]
    assert sum(server.ready().log().count("Bundling") for server in servers) == 1

    http, body = deployment.http(), {"name": "receipt"}
    assert http.post("/api/ui/shop", json=body).status_code == 401
    html = http.post("/api/ui/shop", json=body, headers={"authorization": "ada"}).text
    url = "http:" + tags(html)[0][1]["href"]
    style = http.get(url)
    assert style.headers["content-type"] == "text/css; charset=utf-8"
    assert "dashed" in style.text
    unchanged = http.get(url, headers={"if-none-match": style.headers["etag"]})
    assert (unchanged.status_code, unchanged.headers.get("content-type")) == (304, None)

    (deployment.folder / "agent" / "ui.css").write_text(".receipt { border: dotted }")
    deployment.serve()
    assert "dotted" in deployment.http().get("/api/ui/shop/entrypoint.css").text
    assert http.get(url).text == style.text


def test_what_keeps_a_project_from_being_bundled_is_explained(project, installed, tmp_path):
    deployment = project()
    (tmp_path / "bin").mkdir()

    def refusal(**variables):
        done = deployment.command("serve", "--host", "127.0.0.1", "-p", "0", **variables)
        assert done.returncode == 1
        assert "Traceback" not in done.stdout
        return done.stdout

    assert "needs Node" in refusal(PATH=tmp_path / "bin")
    (tmp_path / "bin" / "node").symlink_to(shutil.which("node"))
    assert "npm install --save-dev @langchain/langgraph-ui" in refusal(PATH=tmp_path / "bin")
    (deployment.folder / "node_modules").symlink_to(installed / "node_modules")
    (deployment.folder / "agent" / "ui.jsx").write_text("export default {")
    assert "agent/ui.jsx:1" in refusal()
