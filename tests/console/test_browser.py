"""An operator's day, in Chromium."""

from uuid import uuid4

import pytest
from playwright.sync_api import expect

from tests.console.support import INBOX, PASSWORD, THREADS, say, served_site
from tests.support.browser import chromium

pytestmark = pytest.mark.processes
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def site(mode, services_for, tmp_path_factory):
    """In a cluster, a page's tokens come from another process."""
    yield from served_site(tmp_path_factory.mktemp("admin"), **services_for(mode))


@pytest.fixture(scope="module")
def page(site):
    with chromium() as browser:
        page, problems = browser.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request", lambda x: x.url.startswith(site.deployment.url) or problems.append(x.url)
        )
        page.goto(site.url)
        sign_in(page)
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        yield page
        browser.close()
    assert not problems


def sign_in(page):
    page.get_by_label("Username").fill("root")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()


def test_a_conversation_is_found_by_its_metadata_and_read_as_text(site, page):
    markup = "<img src=x onerror=\"document.title='ran'\"><b>A-1</b>"
    thread, _ = site.ran("support", say(markup), site.thread(customer=(customer := uuid4().hex)))

    page.goto(site.url + THREADS)
    page.get_by_role("textbox", name="Search").fill(f"customer={customer}")
    page.keyboard.press("Enter")
    expect(page.locator("#result_list tbody tr")).to_have_count(1)
    page.get_by_role("link", name=thread[:8]).click()

    expect(page.locator(".as-from-user .as-text")).to_have_text(markup)
    expect(page.locator("#content img")).to_have_count(0)
    expect(page.locator(".as-call", has_text="look_up_order")).to_contain_text("Espresso grinder")
    expect(page.get_by_text("244 tokens in, 12 out")).to_be_visible()
    # Only our stylesheet does this, and `serve` has DEBUG off.
    expect(page.locator(".as-from-user")).to_have_css("align-items", "flex-end")


def test_an_approval_is_edited_and_answered_from_the_inbox(site, page):
    thread, _ = site.ran("support", say("Refund A-2"))

    page.goto(site.url)
    page.locator(".as-figures").get_by_role("link", name="Approvals").click()
    while not (card := page.locator(".as-question", has_text=thread[:8])).count():
        page.get_by_role("link", name="Next page").click()
    card.get_by_text("Edit…").click()
    card.get_by_label("Arguments").fill('{"order_id": "A-2", "amount": ')
    card.get_by_role("button", name="Approve with these arguments").click()
    assert "not JSON" in card.get_by_label("Arguments").evaluate("x => x.validationMessage")
    card.get_by_label("Arguments").fill('{"order_id": "A-2", "amount": 50}')
    card.get_by_role("button", name="Approve with these arguments").click()

    expect(page.get_by_text("Answered with edit refund_order")).to_be_visible()
    expect(card).to_have_count(0)
    assert "Refunded 50 on A-2" in site.settled(thread)["values"]["messages"][-1]["content"]


def test_a_half_typed_answer_outlasts_a_redraw_but_not_its_question(site, page):
    thread, _ = site.ran("survey", {"answers": []})
    page.goto(f"{site.url}{THREADS}{thread}/change/")
    field = page.get_by_label("Answer", exact=True)
    field.press_sequentially("not y")

    site.api.threads.update(thread, metadata={"note": "redrawn"})
    expect(page.locator("#content")).to_contain_text("redrawn")
    page.keyboard.type("et")
    expect(field).to_have_value("not yet")

    site.ran("survey", None, thread, command={"resume": "elsewhere"})
    expect(page.locator(".as-question")).to_contain_text("Tell everyone?")
    expect(field).to_have_value("")
    expect(page.locator(".as-unsent")).to_contain_text("not yet")
    page.get_by_role("button", name="Discard").click()
    expect(page.locator(".as-unsent")).to_have_count(0)


def test_typed_arguments_outlast_a_refusal_and_a_sign_in(site, page):
    thread, _ = site.ran("support", say("Refund A-2"))
    page.goto(f"{site.url}{THREADS}{thread}/change/")
    field, typed = page.get_by_label("Arguments"), '{"order_id": "A-2", "amount": 7}'
    page.get_by_text("Edit…").click()
    field.fill(typed)

    page.get_by_role("button", name="Approve", exact=True).click()
    expect(page.locator(".messagelist")).to_contain_text("You changed the arguments")
    expect(field).to_have_value(typed)

    page.context.clear_cookies(name="agentseek_session")
    expect(page.get_by_role("alert")).to_contain_text("You have been signed out")
    page.get_by_role("button", name="Approve with these arguments").click()
    sign_in(page)
    page.get_by_role("button", name="Approve with these arguments").click()

    expect(page.locator("#as-chat")).to_contain_text("Refunded 7 on A-2")
    expect(page.locator(".as-unsent")).to_have_count(0)


def test_what_was_typed_is_shown_if_another_operator_answered_first(site, page):
    thread, _ = site.ran("survey", {"answers": []})
    page.goto(site.url + INBOX)
    while not (card := page.locator(".as-question", has_text=thread[:8])).count():
        page.get_by_role("link", name="Next page").click()
    card.get_by_label("Answer").fill("A long reason")
    site.ran("survey", None, thread, command={"resume": "first"})

    card.get_by_role("button", name="Send as text").click()

    expect(page.locator(".messagelist")).to_contain_text("Nothing was done")
    expect(page.locator(".as-unsent")).to_contain_text("A long reason")


@pytest.mark.parametrize("pause", [0, 300])
def test_a_double_click_makes_one_copy(site, page, pause):
    thread = site.thread(order=(order := uuid4().hex))
    page.goto(f"{site.url}{THREADS}{thread}/change/")

    page.get_by_role("button", name="Copy").hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        page.wait_for_timeout(pause)

    expect(page.locator(".messagelist li")).to_have_count(1)
    assert site.api.threads.count(metadata={"order": order}) == 2


def test_an_open_timeline_grows_and_says_when_its_thread_is_deleted(site, page):
    thread = site.thread()
    page.goto(f"{site.url}{THREADS}{thread}/timeline/")

    site.ran("report", {"topic": "x"}, thread)
    expect(page.locator(".as-step")).to_have_count(9)
    site.api.threads.delete(thread)
    expect(page.get_by_role("alert")).to_contain_text("This has been deleted")


def test_a_failure_is_two_clicks_from_the_overview_to_its_retry(site, page):
    thread, run = site.failed()

    page.goto(site.url)
    page.get_by_role("link", name=run[:8]).click()
    expect(page.locator(".as-banner")).to_contain_text("ConnectionError in publish")
    expect(page.locator(".as-traceback")).to_contain_text("raise ConnectionError(")
    page.get_by_role("button", name="Retry").click()

    expect(page.locator(".as-heading .as-badge")).to_have_text("Success")
    assert site.settled(thread)["values"]["log"] == ["asked", "planned", "published"]


@pytest.mark.parametrize("stream_mode", ["messages-tuple", "messages", "thread protocol"])
def test_an_open_thread_follows_a_run_token_by_token(site, page, stream_mode):
    thread, cue = site.thread(), uuid4().hex
    page.goto(f"{site.url}{THREADS}{thread}/change/")
    page.evaluate("window.isSamePage = true")

    if stream_mode == "thread protocol":
        params = {"assistant_id": "talker", "input": say(cue)}
        command = {"id": 1, "method": "run.start", "params": params}
        site.api.http.post(f"/threads/{thread}/commands", json=command)
    else:
        site.api.runs.create(thread, "talker", input=say(cue), stream_mode=stream_mode)
    expect(page.locator(".as-from-user")).to_contain_text(cue)
    expect(page.locator("#as-draft .as-text")).to_have_text("The first half,")
    site.cue(cue)

    expect(page.locator(".as-heading .as-badge")).to_have_text("Idle")
    expect(page.locator(".as-from-assistant:visible .as-text")).to_have_text(
        ["The first half, and the second."]
    )
    assert page.evaluate("window.isSamePage")
