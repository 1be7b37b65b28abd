"""examples/react-chat in Chromium, and the generative UI that it uses."""

import json
import re
import shutil
import time
from contextlib import ExitStack, suppress
from html.parser import HTMLParser

import pytest
from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import expect

from tests.support.browser import EXAMPLE, NOT_SOURCES, static_site
from tests.support.server import Deployment
from tests.support.services import eventually

pytestmark = [pytest.mark.processes, pytest.mark.xdist_group("react")]

KETTLE = "a <b>kettle</b>"
START = f"You asked for {KETTLE}. We have"
REPLY = (
    f"{START} that in stock. Reload the page while I am talking, and you will not miss a word. "
    "Now I need your approval."
)
# The example's graph, with a model that stops at the word that the file `hold` names.
HELD = """
import time
from pathlib import Path
from agent.graph import build
from agent.model import Shopkeeper

class Held(Shopkeeper):
    def _stream(self, *args, **kwargs):
        for chunk in super()._stream(*args, **kwargs):
            yield chunk
            while chunk.text.strip() == Path("hold").read_text():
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
def shop(installed):
    config = {"graphs": {"shop": "./held.py:graph"}}
    with Deployment(installed, config=config, files={"held.py": HELD}) as deployment:
        yield deployment.start()


@pytest.fixture(scope="module")
def page_url(shop):
    public = shop.folder / "public"
    index = public / "index.html"
    index.write_text(index.read_text().replace("http://127.0.0.1:2024", shop.url))
    with static_site(public) as url:
        yield url


@pytest.fixture
def hold(shop):
    """Makes replies stop after a word, or with "" go on."""
    file = shop.folder / "hold"

    def at(word):
        file.with_suffix(".new").write_text(word)
        file.with_suffix(".new").replace(file)

    at("")
    return at


@pytest.fixture
def profile(browser):
    """Makes browser profiles. The tabs of one share its clock and its connections."""
    errors = []
    with ExitStack() as stack:

        def make():
            context = stack.enter_context(browser.new_context())
            context.on("weberror", lambda event: errors.append(event.error.message))
            context.clock.install()
            return context

        yield make
    # The SDK throws this one where no page can catch it.
    assert [x for x in errors if "WebSocket reconnection attempts" not in x] == []


def tab(context, url):
    page = context.new_page()
    page.goto(url)
    return page


def freeze(page):
    """Stop its timers, so that it neither polls nor counts the seconds of an outage."""

    def has_paused():
        # On a busy machine the moment may have passed before the page hears of it.
        with suppress(PlaywrightError):
            page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)
            return True
        return False

    eventually(has_paused)


def send(page, text):
    page.get_by_label("Message").fill(text)
    press(page, "Send")


def press(page, name):
    page.get_by_role("button", name=name).click()


def expect_replies(pages, *texts):
    for page in pages:
        expect(page.locator("p.ai")).to_have_text(list(texts))


@pytest.mark.parametrize("hook", ["sdk", "react"])
def test_every_tab_follows_the_chat_and_answers_only_the_question_that_it_shows(
    page_url, profile, hold, hook
):
    hold("have")
    page = tab(context := profile(), f"{page_url}?hook={hook}")
    send(page, KETTLE)
    expect_replies([page], START)
    expect(page.get_by_label("Message")).to_be_empty()
    page.reload()
    tabs = [page, *(tab(context, page.url) for _ in range(3))]
    expect_replies(tabs, START)
    hold("")
    stale = tab(profile(), page.url)
    for one in (*tabs, stale):
        expect(one.locator("legend")).to_have_text(f"Order {KETTLE}?")
    expect_replies(tabs, REPLY)

    # This tab cannot catch up, and so goes on showing the first question.
    stale.route("**/threads/search", lambda route: route.fulfill(json=[]))
    press(tabs[-1], "Approve")
    expect_replies(tabs, REPLY, "It is on its way.")
    for one in tabs:
        expect(one.locator("legend")).to_have_count(0)
    receipt = page.get_by_text(f"Ordered: {KETTLE}")
    expect(receipt).to_have_css("border-top-style", "dashed")

    # The thread's first turn, with its question and its endings, is replayed this time.
    hold("have")
    send(page, "a cup")
    so_far = [REPLY, "It is on its way.", "You asked for a cup. We have"]
    expect_replies([page], *so_far)
    page.reload()
    expect_replies(tabs, *so_far)
    hold("")
    expect(page.locator("legend")).to_have_text("Order a cup?")
    assert receipt.bounding_box()["y"] < page.locator("p.human").last.bounding_box()["y"]
    if hook == "sdk":
        # The other hook hears of the new question through its socket.
        expect(stale.locator("legend")).to_have_text(f"Order {KETTLE}?")
        press(stale, "Approve")
        expect(stale.get_by_role("alert")).to_have_text(re.compile(r"^Interrupt \w+ "))
    press(page, "Decline")
    expect(page.locator("p.ai").last).to_have_text("Nothing was ordered.")
    expect(page.locator("p.human")).to_have_text([KETTLE, "a cup"])
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_crash_leaves_one_whole_reply_and_loses_no_message(shop, page_url, profile, hold):
    queries = ("hook=sdk", "hook=react", "hook=react&transport=sse")
    idle = [tab(profile(), f"{page_url}?{query}") for query in queries[:2]]
    for page in idle:
        send(page, KETTLE)
        expect(page.locator("legend")).to_be_visible()
        # So that it has not noticed the outage when its user sends a message.
        page.route("**/threads/search", lambda route: route.fulfill(json=[]))
    hold("have")
    pages = [tab(profile(), f"{page_url}?{query}") for query in queries]
    for page in pages:
        send(page, KETTLE)
    expect_replies(pages, START)

    # A short outage, after which each hook reconnects by itself.
    for page in (*pages, *idle):
        freeze(page)
    shop.server.kill()
    hold("stock.")
    shop.serve(port=shop.port)
    for page in pages:
        page.clock.resume()
    expect_replies(pages, f"{START} that in stock.")

    # A long one, in which each hook gives up.
    shop.server.kill()
    hold("")
    for page in idle:
        send(page, "a cup")
        page.unroute("**/threads/search")
        page.clock.resume()
    for _ in range(12):
        for page in (*pages, *idle):
            page.clock.fast_forward(30_000)
        time.sleep(0.1)
    for page in (*pages, *idle):
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    shop.serve(port=shop.port)
    for page in pages:
        expect(page.locator("legend")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
    expect_replies(pages, REPLY)

    # After a reload the log is replayed. The answer's reply shows that all of it has been read.
    for page in pages:
        page.reload()
        press(page, "Decline")
    expect_replies(pages, REPLY, "Nothing was ordered.")
    for page in idle:
        expect(page.get_by_label("Message")).to_have_value("a cup")
        press(page, "Send")
        expect(page.locator("legend")).to_have_text("Order a cup?")
        expect(page.locator("p.human")).to_have_text([KETTLE, "a cup"])


def test_a_thumb_rates_the_run_that_wrote_its_reply(shop, page_url, profile, hold):
    page = tab(profile(), page_url)
    send(page, KETTLE)
    press(page, "Decline")
    expect_replies([page], REPLY, "Nothing was ordered.")
    up, down = (page.get_by_role("button", name=x) for x in ("Good reply", "Bad reply"))
    expect(up).to_have_count(2)
    up.last.click()
    expect(up.last).to_have_attribute("aria-pressed", "true")

    page.reload()
    expect(up.last).to_have_attribute("aria-pressed", "true")
    down.first.click()
    expect(page.get_by_label("Comment")).to_have_count(2)
    page.get_by_label("Comment").first.fill("<b>Long</b>")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Saved")
    thread = re.search(r"thread=([\w-]+)", page.url)[1]
    second, first = (run["run_id"] for run in shop.client().runs.list(thread))

    def given():
        found = shop.http().get(f"/threads/{thread}/feedback").json()
        return [(x["run_id"], x["score"], x["comment"]) for x in found]

    assert given() == [(second, 1, None), (first, 0, "<b>Long</b>")]
    up.last.click()
    expect(up.last).to_have_attribute("aria-pressed", "false")
    assert given() == [(first, 0, "<b>Long</b>")]

    page.route("**/feedback", lambda route: route.abort())
    up.last.click()
    expect(page.get_by_role("alert")).to_contain_text("Your feedback was not saved")
    expect(up.last).to_have_attribute("aria-pressed", "false")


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
