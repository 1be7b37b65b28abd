"""A call's page in the admin."""

import re
from datetime import timedelta
from uuid import uuid4

import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client
from playwright.sync_api import expect

from agentseek.core.config.project import project
from tests.console.support import RUNS, plain, text_of
from tests.runs.prompts.support import links_in, span_ids, turn
from tests.support.browser import chromium

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def operator(*permissions):
    user = User.objects.create(username=uuid4().hex, is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    (browser := Client()).force_login(user)
    return browser


@pytest.fixture
def reader(server):
    return operator("view_run", "view_prompt")


def address(run, kind="model", number=0):
    return f"/admin/{RUNS}{run.pk}/call/{span_ids(run, kind)[number]}/"


def test_a_call_needs_a_permission_of_its_own(client, reader):
    run = turn(client, "agent", "use read")
    path, viewer = f"/admin/{RUNS}{run.pk}/change/", operator("view_run", "view_thread")

    calls = [address(run), address(run, "tool"), address(run, number=1)]
    assert links_in(reader.get(path).text) == calls
    assert links_in(viewer.get(path).text) == []
    for refused in (viewer, operator("view_prompt")):
        assert {refused.get(calls[0] + x).status_code for x in ("", "?format=json")} == {403}
    for nonsense in ("1-0", "1-99", "x", "%00", "9" * 30):
        assert reader.get(f"/admin/{RUNS}{run.pk}/call/{nonsense}/").status_code == 404


def test_a_page_says_what_has_changed_since_the_call_before(client, reader):
    earlier = turn(client, "trimming", "hello")
    run = turn(client, "trimming", "no tools", earlier)

    page = reader.get(address(run))

    assert address(earlier) in links_in(page.text)
    news = "2 new messages; 1 message no longer sent; the tools changed; no longer offered: read"
    assert news in text_of(page)


def test_a_reply_shows_its_reasoning_and_its_invalid_calls_and_a_failure_its_error(client, reader):
    pondered = text_of(reader.get(address(turn(client, "agent", "ponder"))))
    failed = text_of(reader.get(address(turn(client, "agent", "fail"))))

    assert re.search("reasoning Let me think broken .* Invalid .*finish_reason", pondered)
    assert re.search("ValueError The model is down .*Be brief.* The call failed", failed)


def test_a_long_call_is_shown_a_page_at_a_time(client, reader):
    path = address(turn(client, "by_hand", "long"))

    last, middle = reader.get(path), reader.get(f"{path}?from=100")

    assert last.text.count("<article") == 52
    assert re.search("Rules 1,949 earlier messages, 1,949 new .* Line 1999", text_of(last))
    assert "Line 149. 1,850 later messages" in text_of(middle)
    assert len(reader.get(f"{path}?format=json").json()["sent"]["messages"]) == 2000


def test_a_page_says_why_it_has_no_record(client, reader, monkeypatch):
    path = address(turn(client, "agent", "hello"))

    for days, reason in [(timedelta(microseconds=9), "has expired"), (timedelta(), "is off")]:
        monkeypatch.setattr(project().agentseek, "prompt_days", days / timedelta(days=1))
        page = plain(reader.get(path).text)
        assert reason in page
        assert "Be brief" not in page


@pytest.mark.processes
def test_an_operator_reads_a_prompt_in_a_browser_without_javascript(server, client, reader):
    markup = "<img src=x><b>bold</b>"
    run = turn(client, "agent", "use read", turn(client, "agent", markup))
    cookie = {"name": "agentseek_session", "value": reader.session.session_key, "url": server.url}
    with chromium() as browser:
        page = browser.new_page(java_script_enabled=False)
        page.set_default_timeout(60_000)
        page.context.add_cookies([cookie])
        page.goto(f"{server.url}/admin/{RUNS}{run.pk}/change/")

        page.locator(".as-kind-model a").first.click()

        expect(page.locator(".as-from-user .as-text")).to_have_text([markup, "use read"])
        expect(page.locator("#content img")).to_have_count(0)
        new = ["System #1 New", "Assistant #3 New", "User #4 New"]
        expect(page.locator(".as-is-new > header")).to_have_text(new)
        expect(page.locator("#as-news td")).to_have_text([f"There are {n} messages." for n in "13"])
        page.get_by_role("link", name="Next call").click()
        expect(page.locator("#as-arguments")).to_contain_text('topic: "owls"')
        expect(page.locator("#as-result")).to_contain_text("owls ")
        browser.close()


def test_a_schema_keeps_an_argument_that_has_a_credentials_name(client, reader):
    run = turn(client, "by_hand", "leak", context={"api_key": "open-sesame-1"})
    sent = reader.get(f"{address(run)}?format=json").json()["sent"]["settings"]
    assert sent["response_format"]["properties"]["password"]["type"] == "string"
    assert sent["api_key"] == "[hidden]"
