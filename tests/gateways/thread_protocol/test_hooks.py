"""Both `useStream` hooks in Chromium: a tab that is behind, time travel, and a node's retry."""

import asyncio
import shutil
import subprocess
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, interrupt
from playwright.sync_api import expect

import agentseek
from tests.support.browser import static_site
from tests.support.in_process import InProcess

pytestmark = [pytest.mark.processes, pytest.mark.xdist_group("react")]

SDK = "@langchain/langgraph-sdk"
PAID = []
SCRIPT = []


@agentseek.once
def charge(item):
    PAID.append(item)


def offer(state):
    return {"messages": [AIMessage(f"We have {state['messages'][-1].text}")]}


def pay(state):
    item = state["messages"][-2].text
    if interrupt(f"Pay for {item}?") != "yes":
        return {"messages": [AIMessage("Declined")]}
    charge(item)
    return {"messages": [AIMessage("Paid")]}


def ship(state):
    if state["messages"][-2].text == "tea":
        return {"messages": [AIMessage(agentseek.wait_for_event("shipped"))]}
    return None


class Dictated(BaseChatModel):
    """It streams what the test adds to `SCRIPT`: text, an error to raise, or None to end."""

    @property
    def _llm_type(self):
        return "dictated"

    def _generate(self, *args, **kwargs):
        raise NotImplementedError

    async def _astream(self, *args, **kwargs):
        while True:
            while not SCRIPT:
                await asyncio.sleep(0.01)
            if (word := SCRIPT.pop(0)) is None:
                return
            if isinstance(word, Exception):
                raise word
            yield ChatGenerationChunk(message=AIMessageChunk(word))


async def talk(state):
    reply = await Dictated().ainvoke("")
    if reply.text == "Nonsense":
        raise ConnectionError
    return {"messages": [reply]}


def graph_of(*nodes, **options):
    builder, last = StateGraph(MessagesState), START
    for number, node in enumerate(nodes):
        builder.add_node(name := f"node_{number}", node, **options).add_edge(last, name)
        last = name
    return builder.compile()


AGAIN = RetryPolicy(initial_interval=0, jitter=False)
GRAPHS = {
    "shop": graph_of(offer, pay),
    "shipper": graph_of(offer, ship),
    "talker": graph_of(talk, retry_policy=AGAIN),
    "nested_talker": graph_of(graph_of(talk), retry_policy=AGAIN),
}


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    """Before the browser, beside whose event loop Django refuses to make the tables."""
    with InProcess(tmp_path_factory.mktemp("hooks"), graphs=GRAPHS) as served:
        yield served.start()


@pytest.fixture(scope="module")
def page_url(installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / "node_modules").symlink_to(installed / "node_modules")
    shutil.copy(Path(__file__).with_name("hooks.jsx"), folder)
    build = ["node_modules/.bin/esbuild", "hooks.jsx", "--bundle", "--minify", "--jsx=automatic"]
    # The alias does what the manual's `overrides` does: it replaces the hook's own, older SDK.
    for name, more in {"pinned": [], "overridden": [f"--alias:{SDK}={SDK}"]}.items():
        subprocess.run([*build, *more, f"--outfile={name}.js"], cwd=folder, check=True)
        (folder / f"{name}.html").write_text(f'<main></main><script src="{name}.js"></script>')
    with static_site(folder) as url:
        yield url


@pytest.fixture(params=["sdk", "react"])
def hook(request):
    return request.param


@pytest.fixture
def open_tab(browser, page_url, server, client, hook):
    PAID.clear()
    SCRIPT.clear()
    thread = client.threads.create()["thread_id"]

    def open_tab(graph="shop", is_deaf=False, sdk="pinned"):
        page = context.new_page()
        if is_deaf:
            # As after a laptop's sleep: the thread's events no longer arrive.
            page.route("**/stream/events", lambda route: None)
        query = {"api": server.url, "hook": hook, "graph": graph, "thread": thread}
        page.goto(f"{page_url}{sdk}.html?{urlencode(query)}")
        return page

    with browser.new_context() as context:
        yield open_tab


def press(place, name):
    # Chromium draws a tab in the background once a second, and a click waits for two frames.
    getattr(place, "page", place).bring_to_front()
    place.get_by_role("button", name=name, exact=True).click()


def send(page, text):
    page.get_by_role("textbox").fill(text)
    press(page, "Send")


def shows(page, *texts, question=""):
    expect(page.locator("p")).to_have_text(list(texts))
    expect(page.get_by_role("status")).to_have_text(question)


TEA = ("tea", "We have tea")
CAKE = ("cake", "We have cake")


def test_a_stale_yes_pays_nothing_and_a_stale_no_is_no_success(open_tab, hook):
    send(page := open_tab(), "tea")
    shows(page, *TEA, question="Pay for tea?")
    stale = open_tab(is_deaf=True)
    shows(stale, *TEA, question="Pay for tea?")

    def is_refused(button):
        with stale.expect_response(lambda x: x.url.endswith(("/runs/stream", "/commands"))) as sent:
            press(stale, button)
        expect(stale.get_by_role("alert")).to_be_visible()
        expect(stale.locator("p")).to_have_text(TEA)
        reply = sent.value
        return (
            reply.status == 409 if hook == "sdk" else reply.json()["error"] == "no_such_interrupt"
        )

    press(page, "yes")
    shows(page, *TEA, "Paid")
    exact = ["yes, here", "no, here"] if hook == "sdk" else ["yes", "no"]
    for button in sorted({"yes", "no", *exact}):
        assert is_refused(button), button

    # An answer that names its checkpoint or its interrupt cannot reach a later question either.
    send(page, "cake")
    shows(page, *TEA, "Paid", *CAKE, question="Pay for cake?")
    for button in exact:
        assert is_refused(button), button
    press(page, "no")
    shows(page, *TEA, "Paid", *CAKE, "Declined")
    assert PAID == ["tea"]


def test_a_message_replaces_a_wait_and_the_wake_up_is_shown(open_tab, hook, server):
    send(page := open_tab("shipper", sdk="overridden"), "tea")
    shows(page, *TEA, question="agentseek.event")
    send(page, "cake")
    shows(page, *TEA, *CAKE)
    send(page, "tea")
    shows(page, *TEA, *CAKE, *TEA, question="agentseek.event")

    [thread] = parse_qs(urlsplit(page.url).query)["thread"]
    with server.http() as http:
        sent = http.post(f"/threads/{thread}/events", json={"name": "shipped", "data": "Shipped"})
        if hook == "sdk":
            # This hook follows only the runs that it has started.
            http.get(f"/runs/{sent.json()['run_id']}/join")
            page.reload()

    shows(page, *TEA, *CAKE, *TEA, "Shipped")


def test_a_fork_asks_again_and_takes_a_new_answer(open_tab, hook):
    send(page := open_tab(sdk="overridden"), "tea")
    shows(page, *TEA, question="Pay for tea?")
    press(page, "yes")
    shows(page, *TEA, "Paid")

    # From the step that asked, and then from the one before it.
    for number, answer, outcome in ((2, "no", "Declined"), (1, "yes", "Paid")):
        press(page.get_by_role("listitem").nth(number), "Again")
        shows(page, *TEA, question="Pay for tea?")
        press(page, answer)
        shows(page, *TEA, outcome)
    assert PAID == ["tea", "tea"]

    send(page, "cake")
    shows(page, *TEA, "Paid", *CAKE, question="Pay for cake?")
    page.get_by_role("textbox").fill("pie")
    press(page.get_by_role("listitem").nth(3), "Edit")
    shows(page, *TEA, "Paid", "pie", "We have pie", question="Pay for pie?")
    press(page, "no")
    shows(page, *TEA, "Paid", "pie", "We have pie", "Declined")
    if hook == "sdk":
        # Only this hook can show an older branch, whose question is still open.
        press(page.get_by_role("listitem").nth(3), "Branch 1")
        shows(page, *TEA, "Paid", *CAKE, question="Pay for cake?")
        press(page, "yes")
        # After a run it returns to the branch that began last.
        shows(page, *TEA, "Paid", "pie", "We have pie", "Declined")
        press(page.get_by_role("listitem").nth(3), "Branch 1")
        shows(page, *TEA, "Paid", *CAKE, "Paid")
        assert PAID == ["tea", "tea", "cake"]
    expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("hook", ["react"])
def test_the_last_step_can_be_forked_with_the_sdk_that_the_hook_pins(open_tab):
    send(page := open_tab(), "tea")
    shows(page, *TEA, question="Pay for tea?")
    press(page, "no")
    shows(page, *TEA, "Declined")

    press(page.get_by_role("listitem").last, "Again")
    shows(page, *TEA, question="Pay for tea?")
    press(page, "yes")
    shows(page, *TEA, "Paid")
    assert PAID == ["tea"]


@pytest.mark.parametrize("graph", ["talker", "nested_talker"])
def test_a_retry_takes_back_what_the_failed_try_had_said(open_tab, hook, graph):
    # LangGraph puts a subgraph's later tries a level deeper than this hook looks.
    shows_later_tries = (hook, graph) != ("react", "nested_talker")
    send(page := open_tab(graph), "Hi")
    SCRIPT.append("Half a")
    shows(page, "Hi", "Half a")

    # The model breaks off, and then the node refuses a whole reply.
    for ending, text in ((ConnectionError(), "Nonsense"), (None, "A whole")):
        SCRIPT.extend([ending, text])
        shows(page, "Hi", *[text] * shows_later_tries)
    pages = [page]
    if hook == "react":
        # It joins a run by itself, and reads the failed tries from the log.
        pages.append(open_tab(graph))
        shows(pages[1], "Hi", *["A whole"] * shows_later_tries)
    SCRIPT.extend([" reply", None])
    for one in pages:
        shows(one, "Hi", "A whole reply")
        expect(one.get_by_role("textbox")).to_be_enabled()
        shows(one, "Hi", "A whole reply")
