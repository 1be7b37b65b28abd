"""Thumbs in the playground, and feedback on the admin's pages."""

from uuid import uuid4

import pytest
from playwright.sync_api import expect

import agentseek
from agentseek.core.db.bridge import db
from runs.feedback.models import Feedback
from runs.models import Run
from tests.console.support import RUNS, rows_of, say, text_of
from tests.support.browser import chromium

FEEDBACK, MARKUP = "agentseek_runs/feedback/", "<img src=x><b>Bad</b>"


def test_the_list_filters_by_key_and_score_and_shows_comments_as_text(site):
    (_, run), key = site.ran("support", say("Hello")), f"<i>{uuid4().hex}"
    given = [
        agentseek.give_feedback(run, key, 0, comment=MARKUP, user=MARKUP, message_id=MARKUP),
        agentseek.give_feedback(run, key, 0.5),
    ]
    low, high = (str(x["feedback_id"]) for x in given)

    found = {"": [high, low], "&score=0.0": [low], "&score=7": [], "&commented=yes": [low]}
    for query, ids in found.items():
        assert rows_of(site.get(f"{FEEDBACK}?key={key}{query}")) == ids
    assert rows_of(site.get(f"{FEEDBACK}?q={run[:8]}")) == [high, low]
    for path in (FEEDBACK, f"{FEEDBACK}{low}/change/", f"{RUNS}{run}/change/"):
        page = site.get(path, "viewer")
        assert (MARKUP in text_of(page), key in text_of(page)) == (True, True)
        assert (MARKUP in page.text, key in page.text) == (False, False)
        assert f"{RUNS}{run}/" in page.text
        assert site.request("GET", path, "nobody").status_code == 403
    for query in ("key=%00", "score=nan", "score=x", "q=%00", "run=x", "comment__startswith=a"):
        assert site.request("GET", f"{FEEDBACK}?{query}").status_code < 500


@pytest.mark.processes
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_thumb_in_the_playground_rates_the_run_that_wrote_its_reply(site):
    with chromium() as browser:
        page, thread = browser.new_page(), uuid4()
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        cookie = {"name": "agentseek_session", "value": site.sessions["root"], "url": site.url}
        page.context.add_cookies([cookie])
        assistant = site.api.assistants.create("support")["assistant_id"]
        page.goto(f"{site.url}agentseek/playground/{thread}/?assistant={assistant}")
        up, down = (page.get_by_role("button", name=x) for x in ("Good reply", "Bad reply"))
        for count in (1, 2):
            page.get_by_role("textbox", name="Message", exact=True).fill("Hello")
            page.get_by_role("button", name="Send", exact=True).click()
            expect(page.locator(".pg-facts")).to_have_count(count)
        runs = Run.objects.filter(thread=thread).order_by("created_at").values_list("pk", flat=True)
        first, second = site.deployment.call(db(list, runs))

        def given():
            # Playwright has an event loop on this operating-system thread, so the ORM refuses it.
            rows = site.deployment.call(db(list, Feedback.objects.of_thread(thread).oldest_first()))
            return [(x.run_id, x.key, x.score, x.comment) for x in rows]

        up.last.click()
        expect(up.last).to_have_attribute("aria-pressed", "true")
        expect(up.last).to_be_focused()
        page.reload()
        down.first.click()
        expect(down.first).to_have_attribute("aria-pressed", "true")
        page.get_by_text("Add a comment").first.click()
        page.get_by_label("Comment").first.fill(MARKUP)
        page.get_by_role("button", name="Save comment").click()
        expect(page.locator(".pg-thumbs summary")).to_have_text([MARKUP, "Add a comment"])
        assert given() == [(second, "thumbs", 1, ""), (first, "thumbs", 0, MARKUP)]

        up.last.click()
        expect(up.last).to_have_attribute("aria-pressed", "false")
        assert given() == [(first, "thumbs", 0, MARKUP)]
        page.route("**/do/thumb/*", lambda route: route.abort())
        up.last.click()
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        expect(up.last).to_have_attribute("aria-pressed", "false")
