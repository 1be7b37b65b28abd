"""Assistants, crons, the store, webhooks and the overview."""

import html
import json
import re
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from uuid import uuid4

import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client
from django.utils.timezone import now

from assistants.models import Assistant
from runs.crons.models import Cron
from runs.models import Run
from runs.tracing.models import DeletedRun
from runs.webhooks.models import Delivery
from tests.console.support import ASSISTANTS, CRONS, DELIVERIES, ITEMS, RUNS, rows_of, text_of
from tests.support.services import eventually

LEAP = "0 0 29 2 *"


def test_an_assistant_shows_its_graph_and_is_rolled_back(site):
    assistant = site.api.assistants.create("report", context={"tone": "dry"})["assistant_id"]
    site.api.assistants.update(assistant, context={"tone": "warm"})
    page = site.page(ASSISTANTS, assistant)
    drawn = re.findall("<text[^>]*>([^<]*)", page.text)
    assert sorted(drawn) == ["end", "plan", "publish", "research", "start"]
    assert 'context.tone "dry" "warm"' in text_of(page)
    assert "Schemas Input" in text_of(page)

    def roll_back(version):
        done = site.act(ASSISTANTS, assistant, "rollback", "roll_back_assistant", version=version)
        return text_of(done)

    assert "has no version 9" in roll_back(9)
    assert "from version 2 to version 1" in roll_back(1)
    assert site.api.assistants.get(assistant)["context"] == {"tone": "dry"}


def test_an_assistant_whose_factory_fails_still_has_a_page(site):
    assistant = site.api.assistants.create("unbuildable")["assistant_id"]

    assert "The factory is out of order" in site.page(ASSISTANTS, assistant).text


@pytest.mark.slow
def test_a_cron_is_paused_fired_and_resumed(site):
    thread = site.thread()
    cron = site.api.crons.create_for_thread(
        thread, "report", schedule=LEAP, input={"topic": "leap"}
    )["cron_id"]

    def is_enabled():
        return site.api.crons.search(thread_id=thread)[0]["enabled"]

    site.act(CRONS, cron, "pause", "pause_cron")
    assert not is_enabled()
    site.act(CRONS, cron, "fire", "fire_cron")
    eventually(lambda: [run["status"] for run in site.api.runs.list(thread)], ["success"])
    site.act(CRONS, cron, "resume", "pause_cron")
    assert is_enabled()
    site.act_in_bulk(CRONS, [cron], "pause", "pause_cron")
    assert not is_enabled()
    assert "fire_cron Fired the cron" in site.history(CRONS, cron)


def test_a_store_item_is_found_read_and_deleted(site):
    user = uuid4().hex
    site.api.store.put_item(["users", user], "likes", {"drink": "tea"})
    [item] = rows_of(site.get(f"{ITEMS}?q=users.{user}"))
    assert 'drink: "tea"' in text_of(site.page(ITEMS, item))

    site.act(ITEMS, item, "delete", "delete_item", post="yes")

    assert site.api.store.search_items(["users", user])["items"] == []


def test_a_call_of_the_projects_webhook_is_listed_as_its_own_kind(site):
    ids = dict.fromkeys(("run_id", "thread_id"), uuid4())
    call = Delivery.objects.create(**ids, receiver="agentseek.webhook", ending="paused")

    assert rows_of(site.get(f"{DELIVERIES}?kind=project")) == [str(call.pk)]
    assert str(call.pk) not in rows_of(site.get(f"{DELIVERIES}?kind=webhook"))
    assert "project's webhook: paused" in text_of(site.page(DELIVERIES, call.pk))


@pytest.mark.slow
def test_a_refused_webhook_is_delivered_by_a_retry(site):
    statuses = [404, 200]

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(statuses.pop(0))
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        Thread(target=receiver.serve_forever, daemon=True).start()
        _, run = site.ran(
            "report", {"topic": "x"}, webhook=f"http://127.0.0.1:{receiver.server_port}"
        )

        def listed(status):
            return rows_of(site.get(f"{DELIVERIES}?q={run}&status__exact={status}"))

        eventually(lambda: len(listed("failed")), 1)
        [delivery] = listed("failed")
        assert "404" in text_of(site.page(DELIVERIES, delivery))
        assert f"{DELIVERIES}{delivery}/change/" in site.page(RUNS, run).text
        site.act(DELIVERIES, delivery, "retry", "retry_delivery")
        eventually(lambda: listed("delivered"), [delivery])
        receiver.shutdown()


@pytest.mark.slow
def test_the_overviews_figures_agree_with_the_rows_that_they_link_to(site):
    site.failed()
    site.ran("survey", {"answers": []})

    page = site.get("", "viewer")

    figures = re.findall(r'href="([^"]+)"><h2>([^<]+)</h2><strong>([^<]+)', page.text)
    assert len(figures) == 6
    linked = {name: (value, text_of(site.get(local(url)))) for url, name, value in figures}
    for name, noun in (("Approvals", "waiting"), ("Live workers", "worker")):
        assert f" {linked[name][0]} {noun}" in linked[name][1]
    bars = re.findall(r'href="([^"]+)" title="[\d:]+ (\d+) error"', page.text)
    assert bars
    for url, count in bars:
        assert RUNS in url
        assert len(rows_of(site.get(local(url)))) == int(count)


def test_the_last_days_count_is_that_of_the_list_and_the_deleted_runs(site):
    for minutes in (-1, 1):
        _, run = site.ran("report", {"topic": "x"})
        Run.objects.filter(pk=run).update(created_at=now() - timedelta(days=1, minutes=minutes))

    url, count = re.search(
        r'href="([^"]+)"><h2>Runs, last day</h2><strong>(\d+)', site.get("").text
    ).groups()

    assert url.endswith("?within=day")
    listed = int(count) - DeletedRun.objects.count()
    assert f" {listed} runs" in text_of(site.get(local(url)))


@pytest.mark.slow
def test_the_overview_leads_nobody_to_a_page_that_they_may_not_see(site):
    _, run = site.failed()
    user = User.objects.create(username="runs only", is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename="view_run"))
    (client := Client()).force_login(user)
    site.sessions["runs only"] = client.session.session_key

    main = site.get("", "runs only").text.partition("<main")[2]
    links = {local(url) for url in re.findall(r'href="(/admin/[^"]+)"', main)}

    assert {f"{RUNS}?within=day", f"{RUNS}{run}/change/"} <= links
    assert [x for x in links if site.request("GET", x, "runs only").status_code != 200] == []


def test_a_version_is_compared_with_the_one_that_was_edited(site):
    context = {"tone": "dry", "api_key": "a"}
    assistant = site.api.assistants.create("report", context=context)["assistant_id"]
    site.api.assistants.update(assistant, context={"tone": "warm"}, metadata={"team": "x"})
    site.api.assistants.set_latest(assistant, 1)
    site.api.assistants.update(assistant, name="Renamed")
    site.api.assistants.update(assistant, context=context | {"api_key": "b"})

    _, fourth, third, *_ = re.split(
        r"Version \d \S+ \S+ ?\S* ·", text_of(site.page(ASSISTANTS, assistant))
    )

    assert "Only hidden values changed" in fourth
    buttons = "% Roll out Use this version Edit"
    assert third.strip() == f'edited from version 1 {buttons} name "Untitled" "Renamed"'


def test_a_rollback_outlasts_a_restart_until_the_declared_config_changes(site, monkeypatch):
    def start(tone):
        declared = {"tally": {"configurable": {"tone": tone}}}
        monkeypatch.setenv("LANGGRAPH_CONFIG", json.dumps(declared))
        return Assistant.objects.add_default("tally")

    first = start("dry")
    start("warm")
    site.act(ASSISTANTS, first.pk, "rollback", "roll_back_assistant", version=first.version)

    assert start("warm").context == {"tone": "dry"}
    assert start("loud").context == {"tone": "loud"}
    assert start("warm").context == {"tone": "warm"}


@pytest.mark.slow
def test_run_now_is_not_lost_to_a_pause_and_the_cron_links_to_its_runs(site):
    thread = site.thread()
    cron = site.api.crons.create_for_thread(thread, "report", schedule=LEAP, input={"topic": "x"})

    for action, permission in (
        ("fire", "fire_cron"),
        ("pause", "pause_cron"),
        ("resume", "pause_cron"),
    ):
        page = site.act(CRONS, cron["cron_id"], action, permission)

    [run] = site.api.runs.list(thread)
    link = re.search(r'Runs</dt><dd><a href="([^"]+)"', page.text)[1]
    assert rows_of(site.get(local(link))) == [run["run_id"]]
    assert f"{CRONS}{cron['cron_id']}" in site.page(RUNS, run["run_id"]).text


@pytest.mark.slow
def test_a_cron_shows_why_its_stateless_run_failed_after_that_run_is_gone(site):
    cue = site.cue(topic := uuid4().hex)
    cron = site.api.crons.create("report", schedule=LEAP, input={"topic": topic})["cron_id"]
    site.act(CRONS, cron, "fire", "fire_cron")
    eventually(lambda: "Failing" in site.page(CRONS, cron).text)
    run = Cron.objects.get(pk=cron).last_run_id
    Run.objects.filter(pk=run).delete()

    page = site.page(CRONS, cron)

    assert "Its last run failed: ConnectionError in publish" in text_of(page)
    assert str(run) not in page.text + site.get(CRONS).text
    cue.unlink()
    site.act(CRONS, cron, "fire", "fire_cron")
    eventually(lambda: "Active" in text_of(site.page(CRONS, cron)))


def test_a_store_item_is_found_by_any_part_that_its_page_shows(site):
    user, secret = uuid4().hex, uuid4().hex
    site.api.store.put_item(
        ["users", user], f"my-{user}", {"drink": f"Thé {user[::-1]}", "pwd": secret}
    )
    site.api.store.put_item(["users", user], "github_token", {"text": secret})
    site.api.store.put_item([user, "credentials"], "github", {"text": secret})

    def found(term):
        return rows_of(site.get(f"{ITEMS}?q={term}"))

    assert len(found(f"y-{user[:9]}")) == len(found(f"thé {user[::-1][:9]}")) == 1
    assert found(secret[:9]) == []
    assert [secret in site.page(ITEMS, item).text for item in found(user[3:])] == [False] * 3


def local(url):
    return html.unescape(url).removeprefix("/admin/")
