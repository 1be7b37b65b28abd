"""Assistants, crons, the store, webhooks and the overview."""

import html
import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from uuid import uuid4

from tests.admin.support import ASSISTANTS, CRONS, DELIVERIES, ITEMS, RUNS, rows_of, text_of
from tests.support.services import eventually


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


def test_a_cron_is_paused_fired_and_resumed(site):
    thread = site.thread()
    cron = site.api.crons.create_for_thread(
        thread, "report", schedule="0 0 29 2 *", input={"topic": "leap"}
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
        site.act(DELIVERIES, delivery, "retry", "retry_delivery")
        eventually(lambda: listed("delivered"), [delivery])
        receiver.shutdown()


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


def local(url):
    return html.unescape(url).removeprefix("/admin/")
