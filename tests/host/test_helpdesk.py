"""examples/helpdesk, as its README says, in a browser."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.host.support import append, manage, start
from tests.support.browser import chromium
from tests.support.services import eventually, new_database

EXAMPLE = Path(__file__).parents[2] / "examples" / "helpdesk"
CALL_THE_API = """async ([path, body]) => {
    const headers = {"X-CSRFToken": document.cookie.match(/csrftoken=(\\w+)/)[1]};
    const options = {method: "POST", headers, body: JSON.stringify(body)};
    const answer = await fetch(`/agents/${path}`, options);
    return [answer.status, await answer.json()];
}"""
SEND_THREE_AT_ONCE = """async () => {
    const options = {method: "POST", body: new FormData(document.forms[0])};
    const answers = await Promise.all([1, 2, 3].map(() => fetch(location, options)));
    return answers.map((answer) => answer.status);
}"""
APART = """
postgres = {{"ENGINE": "django.db.backends.postgresql", "HOST": "127.0.0.1", "USER": "postgres"}}
postgres["PORT"] = {port}
DATABASES["default"] = dict(postgres, NAME={own!r})
DATABASES["agents"] = dict(postgres, NAME={agents!r})
AGENTSEEK["DATABASE"] = "agents"
DATABASE_ROUTERS = ["agentseek.DatabaseRouter"]
"""
WHAT_IS_LEFT = """
from agentseek import Thread
from checkpoints.models import Checkpoint
print(Thread.objects.count(), Checkpoint.objects.count())
"""


def keep_apart(project, postgres_server):
    own, agents = (urlsplit(new_database(postgres_server)) for _ in range(2))
    names = {"own": own.path[1:], "agents": agents.path[1:]}
    append(project, "helpdesk/settings.py", APART.format(port=own.port, **names))
    models = project.folder / "desk" / "models.py"
    key = 'thread = models.OneToOneField(Thread, models.CASCADE, related_name="ticket")'
    models.write_text(models.read_text().replace(key, "thread_id = models.UUIDField(unique=True)"))
    agent = project.folder / "desk" / "agent.py"
    agent.write_text(agent.read_text().replace("@once\n", ""))
    shutil.rmtree(project.folder / "desk" / "migrations")
    manage(project, "makemigrations", "desk")
    manage(project, "migrate", "--database", "agents")


@pytest.fixture(params=["runserver", "uvicorn-apart"])
def desk(request, deploy):
    project = deploy()
    left_out = shutil.ignore_patterns("db.sqlite3*", ".agentseek")
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True, ignore=left_out)
    server, _, apart = request.param.partition("-")
    if apart:
        keep_apart(project, request.getfixturevalue("postgres_server"))
    assert "WARNING" not in manage(project, "migrate")
    manage(project, "demo")
    start(project, server, probe="/agents/ok", site="helpdesk")
    return project


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with chromium() as launched:
        yield launched


def press(page, name, within=None):
    with page.expect_navigation():
        (within or page).get_by_role("button", name=name).first.click()


def sign_in(page, name):
    page.fill("[name=username]", name)
    page.fill("[name=password]", "demo")
    with page.expect_navigation():
        page.press("[name=password]", "Enter")


def signed_in(browser, url, name):
    page = browser.new_page(viewport={"width": 375, "height": 700}, is_mobile=name == "customer")
    page.set_default_timeout(60_000)
    page.goto(url)
    sign_in(page, name)
    return page


def wait_for(page, text, times=1):
    eventually(lambda: page.reload() and page.inner_text("body").count(text), times, patience=60)


def ask(customer, reason):
    customer.get_by_role("link", name="Ask for a refund").first.click()
    customer.fill("[name=reason]", reason)
    press(customer, "Ask for a refund")


def test_only_what_staff_approve_for_a_ticket_is_refunded(desk, browser):
    customer = signed_in(browser, desk.url, "customer")
    assert customer.evaluate("innerWidth") == 375

    # A form whose session has ended leads back to itself.
    customer.get_by_role("link", name="Ask for a refund").first.click()
    customer.context.clear_cookies(name="sessionid")
    customer.fill("[name=reason]", "Too late")
    press(customer, "Ask for a refund")
    sign_in(customer, "customer")
    customer.fill("[name=reason]", "\0")
    press(customer, "Ask for a refund")
    expect(customer.locator(".errorlist")).to_have_text("Null characters are not allowed.")

    customer.fill("[name=reason]", "The spout leaks")
    assert customer.evaluate(SEND_THREE_AT_ONCE) == [200] * 3
    customer.goto(desk.url)
    ask(customer, "I dislike the colour")
    wait_for(customer, "waiting for staff", 2)

    _, threads = customer.evaluate(CALL_THE_API, ["threads/search", {}])
    _, teapot = (thread["thread_id"] for thread in threads)
    yes = {"assistant_id": "support", "command": {"resume": {"decisions": [{"type": "approve"}]}}}
    assert customer.evaluate(CALL_THE_API, [f"threads/{teapot}/runs", yes])[0] == 403
    assert customer.evaluate(CALL_THE_API, ["threads/prune", {"thread_ids": [teapot]}])[0] == 403

    admin = f"{desk.url}/admin"
    staff = signed_in(browser, f"{admin}/", "staff")
    inbox = desk.url + staff.get_by_role("link", name="Approvals").first.get_attribute("href")
    assert staff.goto(f"{admin}/desk/ticket/add/").status == 403
    staff.goto(f"{admin}/desk/order/1/change/")
    staff.fill("[name=price]", "99.00")
    press(staff, "Save")

    # Approving a copy of the thread pays nothing.
    staff.goto(f"{admin}/agentseek_threads/thread/{teapot}/change/")
    press(staff, "Copy")
    press(staff, "Approve")
    eventually(lambda: staff.reload() and "has no ticket" in staff.content(), patience=60)
    wait_for(customer, "(refunded)", 0)

    staff.goto(inbox)
    press(staff, "Approve", staff.locator("form", has_text="The spout leaks"))
    wait_for(customer, "waiting for the bank")
    staff.get_by_text("Reject…").click()
    staff.get_by_role("button", name="Reject", exact=True).click()
    wait_for(customer, "closed. We cannot refund this order.")
    assert customer.locator("h2").all_inner_texts() == ["Teapot, 99.00 (refunded)", "Kettle, 39.50"]
    staff.goto(f"{admin}/desk/order/")
    assert staff.locator(".field-refunded_amount").all_inner_texts() == ["-", "24.00"]

    # The bank confirms the payment, and staff bring the follow-up forward.
    staff.check("[name=_selected_action][value='1']")
    staff.select_option("[name=action]", "confirm_refunds")
    with staff.expect_navigation():
        staff.click("[name=index]")
    wait_for(customer, "paid. We have refunded 24.00.")
    staff.goto(f"{admin}/agentseek_runs/wait/?status=open")
    staff.locator("#result_list").get_by_role("link", name="Sleep").click()
    press(staff, "Wake now")
    wait_for(customer, "closed. We refunded 24.00 three days ago.")

    # A deleted order takes its question out of the inbox.
    ask(customer, "It whistles")
    staff.goto(inbox)
    eventually(lambda: staff.reload() and "It whistles" in staff.content(), patience=60)
    staff.goto(f"{admin}/desk/order/2/delete/")
    press(staff, "Yes")
    staff.goto(inbox)
    assert "It whistles" not in staff.content()

    staff.goto(f"{admin}/auth/user/2/delete/")
    press(staff, "Yes")
    assert manage(desk, "shell", "--no-imports", "-c", WHAT_IS_LEFT).split() == ["0", "0"]
