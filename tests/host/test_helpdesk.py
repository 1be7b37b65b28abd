"""examples/helpdesk, as its README says, in a browser."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.host.support import manage, start
from tests.support.services import chromium, eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "helpdesk"
CALL_THE_API = """async ([path, body]) => {
    const headers = {"X-CSRFToken": document.cookie.match(/csrftoken=(\\w+)/)[1]};
    const options = {method: "POST", headers, body: JSON.stringify(body)};
    const answer = await fetch(`/agents/${path}`, options);
    return [answer.status, await answer.json()];
}"""


def signed_in(browser, url, name):
    page = browser.new_page()
    page.set_default_timeout(60_000)
    page.goto(url)
    page.fill("[name=username]", name)
    page.fill("[name=password]", "demo")
    with page.expect_navigation():
        page.press("[name=password]", "Enter")
    return page


def wait_for(page, text, times=1):
    eventually(lambda: page.reload() and page.inner_text("body").count(text), times, patience=60)


def test_staff_approve_one_refund_and_reject_another_and_the_customer_can_do_neither(deploy):
    project = deploy()
    left_out = shutil.ignore_patterns("db.sqlite3*", ".agentseek")
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True, ignore=left_out)
    manage(project, "migrate")
    manage(project, "demo")
    assert "no issues" in start(project, "runserver", probe="/agents/ok").log()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium())
        customer = signed_in(browser, project.url, "customer")
        for number, reason in enumerate(["The spout leaks", "I dislike the colour"]):
            customer.locator("[name=reason]").nth(number).fill(reason)
            with customer.expect_navigation():
                customer.get_by_role("button").nth(number).click()
            wait_for(customer, "waiting for staff", number + 1)

        _, threads = customer.evaluate(CALL_THE_API, ["threads/search", {}])
        yes = {
            "assistant_id": "support",
            "command": {"resume": {"decisions": [{"type": "approve"}]}},
        }
        status, _ = customer.evaluate(
            CALL_THE_API, [f"threads/{threads[0]['thread_id']}/runs", yes]
        )
        assert (len(threads), status) == (2, 403)
        doomed = {"thread_ids": [threads[0]["thread_id"]]}
        assert customer.evaluate(CALL_THE_API, ["threads/prune", doomed])[0] == 403

        staff = signed_in(browser, f"{project.url}/admin/", "staff")
        staff.get_by_role("link", name="Approvals").first.click()
        with staff.expect_navigation():
            staff.locator("form", has_text="The spout leaks").get_by_role(
                "button", name="Approve"
            ).click()
        wait_for(customer, "closed. We have refunded 24.00.")
        staff.get_by_text("Reject…").click()
        staff.get_by_role("button", name="Reject", exact=True).click()
        wait_for(customer, "closed. We cannot refund this order.")
        assert customer.locator("h2").all_inner_texts() == [
            "Teapot, 24.00 (refunded)",
            "Kettle, 39.50",
        ]

        staff.goto(f"{project.url}/admin/auth/user/2/delete/")
        with staff.expect_navigation():
            staff.get_by_role("button", name="Yes").click()
    with closing(sqlite3.connect(project.folder / "db.sqlite3")) as database:
        assert database.execute("SELECT count(*) FROM agentseek_threads_thread").fetchone() == (0,)
