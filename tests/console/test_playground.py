"""The playground: a developer's session in Chromium, and who may do what."""

import re
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from agentseek.console.playground.markdown import as_html
from tests.console.support import plain
from tests.support.browser import chromium
from tests.support.services import eventually

PLAYGROUND = "agentseek/playground/"

expect.set_options(timeout=60_000)


@pytest.fixture
def dev(deploy):
    project = deploy("admin")
    project.serve(command="dev").wait_for("with the password")
    return project


@pytest.fixture
def page(dev):
    with chromium() as browser:
        page, problems = browser.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda x: x.url.startswith(dev.url) or problems.append(x.url))
        page.goto(re.search(r"http://\S+", dev.logs())[0])
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill(re.search(r"password (\S+)", dev.logs())[1])
        page.get_by_role("button", name="Log in").click()
        expect(page.get_by_role("heading", name="Playground")).to_be_visible()
        yield page
        browser.close()
    assert not problems


def pick(page, assistant):
    with page.expect_navigation():
        page.get_by_label("Assistant").select_option(label=assistant)
    expect(page.locator("#pg-welcome strong")).to_have_text(assistant)


def say(page, text):
    expect(page.get_by_role("button", name="Send", exact=True)).to_be_enabled()
    page.get_by_role("textbox", name="Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def edit(page, number, text):
    expect(page.get_by_role("button", name="Send", exact=True)).to_be_visible()
    message = page.locator(".pg-user").nth(number)
    message.get_by_text("Edit", exact=True).click()
    message.get_by_label("Edited message").fill(text)
    message.get_by_role("button", name="Run again from here").click()


def test_a_developers_session(dev, page):
    asked, replies = page.locator(".pg-user > .as-text"), page.locator(".pg-prose:visible")

    # A chat with a tool call and an approval.
    pick(page, "support")
    say(page, "<b>Hello</b>")
    expect(replies).to_have_text(["Happy to help. Which order is this about?"])
    expect(page.locator(".pg-facts")).to_contain_text("244 in, 22 out")
    say(page, "Refund A-1")
    page.locator(".as-call > summary", has_text="look_up_order").click()
    expect(page.locator("#pg-chat").get_by_text("Espresso grinder")).to_be_visible()
    page.get_by_text("Edit…").click()
    page.get_by_label("Arguments").fill('{"order_id": "A-1", "amount": 50}')
    page.reload()
    page.get_by_role("button", name="Approve with these arguments").click()
    expect(replies.last).to_contain_text("Refunded 50 on A-1")
    expect(page.locator(".as-unsent")).to_have_count(0)
    expect(page.locator(".pg-facts").last.get_by_role("link", name="Trace")).to_have_count(2)

    # An edit replaces its turn and all later ones. The first turn has no state before it.
    edit(page, 1, "Never mind")
    expect(asked).to_have_text(["<b>Hello</b>", "Never mind"])
    expect(page.locator(".pg-facts")).to_have_count(2)
    edit(page, 0, "Hi")
    expect(asked).to_have_text(["Hi"])
    expect(replies).to_have_count(1)

    # Tokens arrive while their node is marked, and a retry takes back those of the failed try.
    pick(page, "talker")
    say(page, cue := uuid4().hex)
    expect(replies).to_have_text(["The first half,"])
    expect(page.locator("[data-node=talk]")).to_have_attribute("data-mark", "running")
    (dev.folder / f"{cue}-fault.cue").touch()
    expect(replies).to_have_text(["Another half,"])

    # Stop ends the run, and keeps the last try.
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".pg-facts")).to_contain_text("Stopped")
    expect(replies).to_have_text(["Another half,"])

    # A reload and then a restart, both in the middle of a reply.
    say(page, cue := uuid4().hex)
    expect(replies).to_have_text(["Another half,", "The first half,"])
    page.reload()
    expect(replies).to_have_text(["Another half,", "The first half,"])
    source = dev.folder / "flows.py"
    source.write_text(source.read_text().replace("and the second.", "and a **new** one."))
    dev.server.wait_for("AgentSeek is serving", 2)
    (dev.folder / f"{cue}.cue").touch()
    expect(replies).to_have_text(["Another half,", "The first half, and a new one."])
    expect(replies.locator("strong")).to_have_text("new")
    expect(asked).to_have_count(2)

    # A form and a context, a failure in place, and its retry.
    pick(page, "report")
    (fault := dev.folder / "grinders.cue").touch()
    page.get_by_role("radio", name="Context").check()
    page.locator("[name=context]").fill('{"tone": "dry"}')
    page.get_by_label("topic").fill("grinders")
    page.get_by_label("sources").fill("[oops")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("The field sources")
    page.get_by_label("sources").fill("")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator(".pg-failure")).to_contain_text("ConnectionError in publish")
    expect(page.locator(".as-traceback")).to_contain_text("raise ConnectionError(")
    expect(page.locator("[data-node=publish]")).to_have_attribute("data-mark", "failed")
    fault.unlink()
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#pg-output")).to_contain_text('tone: "dry"')
    expect(page.locator("#pg-output")).to_contain_text("admin:admin")
    expect(page.locator(".pg-step").first).to_contain_text("published grinders")


def test_it_takes_its_own_permission_and_opens_only_the_operators_own_threads(site):
    here, theirs = f"{PLAYGROUND}{uuid4()}/", f"{PLAYGROUND}{site.thread()}/"
    talker = site.api.assistants.create("talker")["assistant_id"]
    form, user = {"mode": "message", "message": (cue := uuid4().hex)}, "use_playground"

    def send(place, user, **options):
        path = f"{place}do/send/?assistant={talker}"
        return site.request("POST", path, user, form, **options).status_code

    assert site.request("GET", PLAYGROUND, "viewer").status_code == send(here, "viewer") == 403
    assert send(here, user, has_token=False) == 403
    assert site.request("GET", f"{here}do/send/", user).status_code == 405
    assert [send(here, user), send(here, user)] == [200, 409]
    assert send(here, "root") == send(theirs, user) == 404
    assert site.request("GET", f"{theirs}live/", user).status_code == 404
    site.cue(cue)

    def chat():
        return plain(site.get(f"{here}live/", user).json()["panels"]["chat"])

    eventually(lambda: "and the second." in chat())


def test_a_models_markdown_can_run_nothing_and_load_nothing():
    html = as_html(
        "<script>x</script> <img src=x> [a](javascript:x) [b](/admin/logout/) "
        '![c](https://example.com/c.png) [d](https://example.com "\\" onclick=x")'
    )

    assert re.findall(r"<(\w+)", html) == ["p", "a", "a"]
    assert re.findall(r'href="(.*?)"', html) == ["https://example.com/c.png", "https://example.com"]
    assert '" onclick' not in html
