"""The list of runs: its filters, its orders and its export."""

import json
import re
from datetime import timedelta
from html import unescape
from unittest.mock import patch
from urllib.parse import quote
from uuid import uuid4

import httpx
import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.db import OperationalError
from django.test import Client
from django.utils import timezone

import agentseek
from agentseek.console.runs.export import Export
from agentseek.console.runs.page import RunAdmin
from agentseek.console.shared import lists
from runs.models import Run
from tests.console.support import RUNS, plain, rows_of, say, text_of

CUT_OFF = httpx.ReadError, httpx.RemoteProtocolError


@pytest.fixture(scope="module")
def runs(site):
    """The list's address for one assistant, and the names of that assistant's runs by their ids."""
    assistant = site.api.assistants.create("support", name="<b>Desk</b>")["assistant_id"]
    now, thread, names = timezone.now(), site.thread(), {}

    def costs(nano, **more):
        return {"calls": 1, "cost_nano_usd": nano, **more}

    def add(name, days, seconds, *thumbs, **fields):
        start = now - timedelta(days=days)
        times = {"created_at": start, "ended_at": start + timedelta(seconds=seconds or 0)}
        fields = {"status": "success", "assistant_version": 2, "graph_id": "support"} | fields
        fields |= times | {"started_at": start if seconds else None, "metadata": {"name": name}}
        run = Run.objects.create(pk=uuid4(), thread_id=thread, assistant_id=assistant, **fields)
        for n, score in enumerate(thumbs):
            run.feedback.create(key="thumbs", score=score, made_by=str(n))
        names[str(run.pk)] = name

    add("a", 1, None, None, status="interrupted", cancel_reason="requested")
    add("b", 2, 1.5, 1, usage=costs(0, unpriced_calls=1), rejections=1, rollout=1)
    add("c", 3, 9, 1, 0, usage=costs(10**9), children_usage=costs(3 * 10**9), rollout=1)
    add("d", 4, 1.5, usage=costs(0), status="error", graph_version="abc", rejections=3)
    add("e", 9, 70, 0, usage=costs(3 * 10**9), assistant_version=1)
    return f"{RUNS}?assistant={assistant}", names


def listed(site, runs, query):
    return "".join(runs[1][key] for key in rows_of(site.get(f"{runs[0]}&{query}")))


def operator(*permissions):
    user = User.objects.create(username=uuid4().hex, is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    (browser := Client(SERVER_NAME="localhost")).force_login(user)
    return browser


def test_each_filter_and_order_gives_its_runs(site, runs):
    since = quote((timezone.now() - timedelta(days=2.5)).isoformat())
    expected = {
        "assistant_version=2": "abcd",
        "graph_version=abc": "d",
        f"rollout=1&created_at__gte={since}": "b",
        "status__in=error,timeout": "d",
        "status__exact=interrupted&cancel_reason__in=requested,x": "a",
        "score=thumbs": "abce",
        "score=thumbs&score_above=0": "bc",
        "worst=time": "ecbda",
        "worst=cost": "cedab",
        "worst=rejections&o=8": "db",
        "worst=score&score=thumbs": "ceba",
        "worst=score&score=thumbs&score_above=0": "bc",
        "worst=score&score=thumbs&score_below=1&q=name%3De": "e",
    }
    assert {query: listed(site, runs, query) for query in expected} == expected


def test_the_ways_for_many_scores_give_the_same_order(site, runs):
    with patch("runs.datasets.selection._MANY_SCORES", 0):
        assert listed(site, runs, "score=thumbs&score_below=1") == "ce"
        assert listed(site, runs, "score=thumbs&worst=score") == "ceba"
        with patch.object(RunAdmin, "list_per_page", 1), patch.object(lists, "MOST_COUNTED", 1):
            pages = [listed(site, runs, f"score=thumbs&worst=score&p={n}") for n in range(1, 5)]

    assert pages == list("ceba")


def test_the_list_says_what_it_shows_and_has_the_figure_of_its_order(site, runs):
    page = site.get(f"{runs[0]}&assistant_version=2&score=thumbs&worst=cost")

    words = plain(re.search("<p>Runs.*?</p>", page.text, re.DOTALL)[0]).replace(" \xd7", ",")
    assert words == (
        "Runs of the assistant <b>Desk</b>, at the assistant's version 2,"
        " with a score for thumbs, dearest first,"
    )
    assert re.findall('field-cost">([^<]*)', page.text) == ["$4.00", "—", "unknown"]
    assert re.findall('field-score">([^<]*)', page.text) == ["0", "—", "1"]
    assert re.findall('field-at_version">([^<]*)', page.text) == ["2"] * 3


def test_thumbs_down_this_week_is_two_clicks(site, runs):
    page = site.get(runs[0])
    for label in ("Thumbs down", "In the last week"):
        page = site.get(RUNS + unescape(re.search(f'href="([^"]*)">{label}<', page.text)[1]))

    assert [runs[1][key] for key in rows_of(page)] == ["c"]
    assert "with thumbs down" in text_of(page)


def test_a_bad_filter_is_named_and_never_stands_for_all_runs(site, runs):
    for query in (
        *("assistant=x", "assistant_version=99999999999", "rollout=", "created_at__gte=May"),
        *("status__in=error,x", "worst=x", "worst=score", "score=a&score_below=nan", "within=x"),
        "rollout=1&rollout=2",
    ):
        page = site.get(f"{RUNS}?{query}")
        assert (rows_of(page), 'class="error"' in page.text) == ([], True), query
    refused = site.request("POST", f"{RUNS}export/?secrets=x")
    assert "Nothing was exported. There is no filter 'secrets'." in text_of(refused)


def test_the_export_has_every_run_of_the_list_and_is_logged(site, runs):
    with patch("agentseek.console.runs.export._RUNS_AT_ONCE", 2):
        page = site.get(f"{runs[0]}&worst=time", "export_run")
        address = unescape(re.search(f'action="/admin/({RUNS}export/[^"]*)"', page.text)[1])
        download = site.request("POST", address, "export_run")

    assert [json.loads(x)["run_id"] for x in download.iter_lines()] == rows_of(page)
    assert "attachment" in download.headers["Content-Disposition"]
    entry = LogEntry.objects.get(user__username="export_run")
    assert re.fullmatch("Exported 5 runs of the assistant .*, slowest first.", entry.change_message)
    assert "export/" not in site.get(runs[0], "viewer").text
    assert site.request("POST", address, "viewer").status_code == 403
    assert site.request("POST", address, "export_run", has_token=False).status_code == 403
    assert site.request("GET", address, "export_run").status_code == 405


def test_costs_and_conversations_need_their_own_permissions(site):
    thread, run = site.ran("support", say("Hello"))
    agentseek.give_feedback(run, "thumbs", 0, comment="Private", user="ada")
    address = f"/admin/{RUNS}export/?q={thread}"
    browser = operator("view_run", "view_thread", "export_run")

    [line] = map(json.loads, browser.post(address).getvalue().splitlines())

    assert (line["reply"][:5], line["usage"]["calls"]) == ("Happy", 1)
    assert "cost_usd" not in line["usage"]
    assert [set(score) for score in line["scores"]] == [
        {"key", "score", "message_id", "created_at"}
    ]
    assert browser.get(f"/admin/{RUNS}?worst=cost").status_code == 403
    assert browser.post(f"{address}&worst=cost").status_code == 403
    assert operator("view_run", "export_run").post(address).status_code == 403


def test_a_download_can_open_a_graph_for_its_output(site):
    thread, _ = site.ran("report", {"topic": "tea", "log": []})

    line = site.request("POST", f"{RUNS}export/?thread={thread}").json()

    assert (line["output"], line["gaps"]) == (site.api.threads.get(thread)["values"], [])


def test_a_download_is_sent_as_it_is_made_and_a_failure_cuts_it_off(site):
    def failing(_):
        yield b"{}\n"
        raise OperationalError("It has gone.")

    with patch.object(Export, "__iter__", failing), pytest.raises(CUT_OFF):
        site.request("POST", f"{RUNS}export/")
