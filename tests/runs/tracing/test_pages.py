"""The waterfall and the Usage page."""

import asyncio
import csv
import re

import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client
from langchain_core.tools import tool

from tests.console.support import plain
from tests.runs.tracing.support import HELLO, Model, ask, auth, finished_run, graph_of, trace_of
from tests.support.services import eventually

USAGE = "/admin/agentseek/usage/"


@pytest.fixture
def signed_in():
    """Gives a function that gets pages, as a staff user with these permissions."""

    def sign_in(server, *permissions):
        user = User.objects.create(username="-".join(permissions), is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
        (browser := Client()).force_login(user)
        http = server.http()
        http.cookies["agentseek_session"] = browser.session.session_key
        return lambda path: http.get(path, follow_redirects=True)

    return sign_in


@tool
async def consult(topic: str) -> str:
    """Ask a dearer model."""
    await Model(model="gpt-4o").ainvoke(topic)
    await Model(model="<b>home-made</b>").ainvoke(topic)


async def research(state):
    await consult.ainvoke("x")


def test_a_runs_page_ranks_its_calls_and_leads_to_their_steps(serve, signed_in):
    server = serve(graphs={"agent": graph_of(ask, research, ("last", ask))})
    run = finished_run(server.client(), "agent")
    get = signed_in(server, "view_run", "view_thread", "view_dailyusage")

    page = get(f"/admin/agentseek_runs/run/{run['run_id']}/change/").text

    assert "Dearest calls gpt-4o $0.00045 gpt-4o-mini $0.000027" in plain(page)
    assert re.search("In the queue.*Attempt 1.*research.*consult tool.*no price", plain(page))
    assert "<b>home-made" not in page
    timeline = get(re.search(r'href="([^"]*)">research<', page)[1])
    assert re.search("<h3>(.*?)</h3>", timeline.text)[1] == "research"
    thread = plain(get(f"/admin/agentseek_threads/thread/{run['thread_id']}/change/").text)
    assert "400 in, 80 out Cost $0.000504 Not in the cost 1 call with a missing price" in thread


def test_an_estimate_is_marked_wherever_it_shows(serve, signed_in):
    async def guessed(state):
        await Model(usage=None).ainvoke("word " * 800)

    server = serve(graphs={"agent": graph_of(guessed)})
    run = finished_run(server.client(), "agent")
    get = signed_in(server, "view_run", "view_thread", "view_dailyusage", "view_tenant")

    facts = "~1,004 in, ~5 out (1 call estimated) Cost ~$0.000154"
    of_run = plain(get(f"/admin/agentseek_runs/run/{run['run_id']}/change/").text)
    assert facts in of_run
    assert re.search(r"~\$0.000154 \w+, ~1,004 in, ~5 out, estimated", of_run)
    assert facts in plain(get(f"/admin/agentseek_threads/thread/{run['thread_id']}/change/").text)
    month = plain(get(USAGE).text)
    assert "Cost ~$0.000154 Input tokens ~1,004 0 cached Output tokens ~5" in month
    assert "agent 1 call estimated 1 ~1,004 in, ~5 out ~$0.000154" in month
    [row] = csv.DictReader(get(f"{USAGE}?format=csv").text.splitlines())
    assert (row["estimated_calls"], row["input_tokens"]) == ("1", "1004")
    tenants = plain(get("/admin/agentseek_runs/tenant/").text)
    assert "1 call estimated 0 0 ~1,009 ~$0.000154" in tenants
    metrics = server.http().get("/metrics").text
    for name in ("tokens", "estimated_tokens"):
        assert f'agentseek_{name}_total{{graph_id="agent",type="input"}} 1004.0' in metrics


@pytest.mark.slow
def test_the_waterfall_of_a_long_run_that_is_going_on_has_pages(serve, signed_in):
    async def loop(state):
        for _ in range(250):
            await Model().ainvoke("hi")
        await asyncio.Event().wait()

    server = serve(graphs={"loop": graph_of(loop)})
    client, get = server.client(), signed_in(server, "view_run")
    run = client.runs.create(client.threads.create()["thread_id"], "loop", input=HELLO)
    eventually(lambda: len(trace_of(client, run)["spans"]), 251)
    live = f"/admin/agentseek_runs/run/{run['run_id']}/live/"

    first, second = (get(f"{live}?span={number}").json()["html"] for number in (0, 200))

    assert (first.count('id="as-span-'), second.count('id="as-span-')) == (200, 53)
    assert "loop running" in plain(first)
    assert "?step=" not in first


@pytest.mark.slow
def test_the_usage_page_and_its_csv_keep_a_users_text_as_text(serve, signed_in):
    server = serve(graphs={"agent": graph_of(research)}, auth=auth)
    name = "=HYPERLINK(1)<script>"
    run = finished_run(server.client(authorization=name), "agent")
    get = signed_in(server, "view_dailyusage")

    page = get(USAGE).text
    rows = list(csv.DictReader(get(f"{USAGE}?format=csv").text.splitlines()))

    assert name not in page
    assert "A price is missing for <b>home-made</b>" in plain(page)
    for row in (name, "agent", run["thread_id"][:8]):
        assert f"{row} 1 call with a missing price 2 200 in, 40 out $0.00045" in plain(page)
    assert {(x["tenant"], x["model"], x["cost_usd"]) for x in rows} == {
        (f"'{name}", "gpt-4o", "0.00045"),
        (f"'{name}", "<b>home-made</b>", ""),
    }
    assert "No model was called" in get(f"{USAGE}?month=2001-02").text
    assert get(f"{USAGE}?month=0000-99&by=tokens").status_code == 200
    assert signed_in(server, "view_run")(f"{USAGE}?format=csv").status_code == 403
