"""Only those with the usage permission see dollars, on whatever page."""

import html
import re
from urllib.parse import urljoin, urlsplit
from uuid import uuid4

import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from agentseek import set_limits
from runs.crons.models import Cron
from runs.models import Run
from runs.values import Failure
from tests.console.support import CRONS, RUNS, THREADS, Site, say, text_of
from tests.runs.tracing.support import HELLO, Model, ask, auth, graph_of, tokens
from tests.support.in_process import InProcess
from tests.support.services import eventually
from threads.models import Thread

TENANTS, PLAYGROUND = "agentseek_runs/tenant/", "agentseek/playground/"
# A call costs $0.000027, which JSON writes as 2.7e-05.
COST = re.compile(r"\$[0-9]|cost_usd|nano_usd|2\.7e-0?5|0\.0000(27|54)|Cost|[Dd]earest|no price")
OLD_ERROR = "usd_per_month: $12.5 of $10 has been spent this month."


async def ask_dearly(state):
    await Model(model="gpt-4o", usage=tokens(50, 50)).ainvoke("x")


@pytest.fixture(scope="module")
def site(tmp_path_factory, database, services_for):
    """`clerk` has every permission but that for usage, and `accountant` has that too."""
    graphs = {"agent": graph_of(ask, ("again", ask)), "dear": graph_of(ask_dearly)}
    folder = tmp_path_factory.mktemp("costs")
    with InProcess(folder, graphs=graphs, auth=auth, **services_for(database)) as deployment:
        site = Site(deployment.start())
        ours = Permission.objects.filter(content_type__app_label__startswith="agentseek")
        grants = {"clerk": ours.exclude(codename="view_dailyusage"), "accountant": ours}
        for name, permissions in grants.items():
            user = User.objects.create(username=name, is_staff=True)
            user.user_permissions.set(permissions)
            (browser := Client()).force_login(user)
            site.sessions[name] = browser.session.session_key
        yield site


@pytest.fixture(scope="module")
def spent(site):
    """The threads and runs of a success, of a spent budget, and of one that an old release kept."""
    cron = site.api.crons.create("agent", schedule="0 0 29 2 *", input=HELLO)["cron_id"]
    paid, old = site.ran("agent", HELLO), site.ran("agent", HELLO)
    error = {"error": "BudgetExceeded", "message": OLD_ERROR}
    failure = Failure(**error, traceback=f"BudgetExceeded: {OLD_ERROR}")
    Run.objects.filter(pk=old[1]).update(status="error", failure=failure)
    Thread.objects.filter(pk=old[0]).update(status="error", resting_status="error", error=error)
    Cron.objects.filter(pk=cron).update(last_error=OLD_ERROR, last_failure=failure)
    set_limits(Run.objects.get(pk=paid[1]).tenant, usd_per_month=0.00012)
    stopped = site.ran("agent", say("Once more"))
    assert Run.objects.get(pk=stopped[1]).error["error"] == "BudgetExceeded"
    return cron, paid, stopped, old


def crawl(site, user, threads):
    """The text of each page that links lead to, of what updates it, and of each export."""
    pages, unseen = {}, [site.url, f"{site.url}{TENANTS}"]
    while unseen:
        if (url := unseen.pop()) in pages:
            continue
        pages[url] = (page := site.request("GET", url, user)).text
        assert page.status_code < 500, url
        for link in re.findall(r'<a [^>]*href="([^"#]+)', page.text):
            target = urljoin(str(page.url), html.unescape(link))
            path, query = urlsplit(target)[2:4]
            # Filters combine without end, and each visit of the playground makes a new address.
            is_endless = ("?" in url and query) or PLAYGROUND in path or "_checkpoints/" in url
            if target.startswith(f"{site.url}agentseek") and not is_endless:
                unseen.append(target)
        if url.endswith("/change/") and (RUNS in url or THREADS in url):
            unseen.append(url.replace("/change/", "/live/"))
    for thread in threads:
        pages[f"export {thread}"] = site.request("POST", f"{THREADS}{thread}/do/export/", user).text
    return pages


@pytest.mark.slow
def test_no_page_shows_a_cost_without_the_usage_permission(site, spent):
    cron, *ran = spent
    (thread, run), threads = ran[0], [thread for thread, _ in ran]
    priced = [f"{RUNS}{run}/change/", f"{RUNS}{run}/live/", f"{THREADS}{thread}/change/", TENANTS]

    pages = crawl(site, "clerk", threads)

    assert {url: COST.findall(text) for url, text in pages.items() if COST.search(text)} == {}
    assert "200 in, 40 out" in pages[site.url + priced[0]]
    assert '"input_tokens":200' in pages[f"export {thread}"]
    for path in ("", f"{CRONS}{cron}/change/", *(f"{THREADS}{x}/change/" for x in threads[1:])):
        assert "budget has been spent" in pages[site.url + path], path
    for path in priced:
        assert site.url + path in pages
        assert "$0.000" in site.get(path, "accountant").text, path
    export = site.request("POST", f"{THREADS}{thread}/do/export/", "accountant").json()
    assert export["runs"][0]["usage"]["cost_usd"] == 0.000054


def test_a_refusal_by_a_budget_names_no_amount(site, spent):
    cron, _, (_, stopped), _ = spent

    for path in (f"{RUNS}{stopped}/do/retry/", f"{CRONS}{cron}/do/fire/"):
        page = site.request("POST", path, "clerk")

        assert "Nothing was done. usd_per_month: this month's budget" in text_of(page)
        assert not COST.search(page.text)


@pytest.mark.parametrize(("user", "shown"), [("clerk", False), ("accountant", True)])
def test_the_playground_shows_a_cost_only_with_the_usage_permission(site, user, shown):
    assistant = site.api.assistants.create("agent")
    here, query = f"{PLAYGROUND}{uuid4()}/", f"?assistant={assistant['assistant_id']}"
    site.request("POST", f"{here}do/send/{query}", user, {"mode": "message", "message": "Hi"})

    eventually(lambda: "Tokens: 200 in" in site.get(f"{here}live/", user).text)

    for path in (here, f"{here}live/"):
        assert bool(COST.search(site.get(path, user).text)) == shown


def test_the_order_of_the_tenants_does_not_tell_who_is_dearest(site):
    for name, graph in (("wordy", "agent"), ("lavish", "dear")):
        site.deployment.client(authorization=name).runs.wait(None, graph, input=HELLO)

    def order(user):
        return re.findall("wordy|lavish", text_of(site.get(TENANTS, user)))

    assert (order("clerk"), order("accountant")) == (["wordy", "lavish"], ["lavish", "wordy"])
