"""Deadlines, sleeps and events in the admin, with encryption on."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from uuid import uuid4

import pytest

import agentseek
from agentseek.console.approvals import page as approvals
from agentseek.core import clock
from runs.crons.models import Cron
from runs.models import Run
from runs.waits.models import Wait
from tests.console.support import CRONS, INBOX, RUNS, THREADS, WAITS, rows_of, served_site, text_of
from tests.console.test_every_page import MARKUP, SECRET, queries_of
from tests.runs.waits import graphs
from tests.runs.waits.support import Waiting
from tests.support.services import eventually
from threads.models import Thread

GRAPHS = graphs.GRAPHS | {"plain_beside": graphs.side_by_side(graphs.confirms, graphs.sleeps)}
HOUR = timedelta(hours=1)


@pytest.fixture(scope="module")
def site(database, services_for, tmp_path_factory):
    folder, key = tmp_path_factory.mktemp("waits"), {"LANGGRAPH_AES_KEY": "sixteen-byte-key"}
    yield from served_site(folder, graphs=GRAPHS, **key, **services_for(database))


@pytest.fixture
def start(site):
    """Runs a graph on a new thread until it pauses. No other test's thread is left."""
    Thread.objects.all().delete()
    with site.deployment.http(authorization="ada") as http:
        yield lambda graph: Waiting(site.api, http, graph).run(input={"log": []})


@pytest.fixture
def suspend():
    yield lambda: agentseek.suspend_tenant("ada")
    # First, or they would be woken during the next test.
    Thread.objects.all().delete()
    agentseek.suspend_tenant("ada", False)


def wait_of(thread, **which):
    return str(Wait.objects.filter(thread=thread.id, **which).latest("pk").pk)


def inbox(site, query=""):
    return re.findall(r'<h2>Thread <a href="[^"]*/([^/]+)/change/', site.get(INBOX + query).text)


def form_of(site, wait):
    return {"revision": re.search(r'name="revision" value="(\d+)"', site.page(WAITS, wait).text)[1]}


def press(site, wait, action, **form):
    return text_of(site.request("POST", f"{WAITS}{wait}/do/{action}/", data=form))


def test_approvals_lists_only_questions_and_the_soonest_deadline_first(site, start, monkeypatch):
    plain, later, beside = start("confirms"), start("asks"), start("plain_beside")
    sooner, asleep, _ = start("parallel").let_pass(HOUR), start("sleeps"), start("paid")
    site.api.threads.copy(asleep.id)
    expected = [sooner.id, later.id, plain.id, beside.id]

    page = site.get(INBOX)

    assert inbox(site) == expected
    assert re.findall(r"Deadline: in (\d+ \w)", text_of(page)) == ["23 h", "24 h"]
    assert page.text.count('name="answer"') == 4
    assert "agentseek.sleep" not in page.text
    assert "4 waiting" in text_of(page)
    assert "Approvals 4 oldest" in text_of(site.get(""))
    monkeypatch.setattr(approvals, "_THREADS_A_PAGE", 2)
    for skip in range(5):
        assert inbox(site, f"?skip={skip}") == expected[skip : skip + 2]


def test_a_thread_is_in_approvals_only_while_it_asks(site, start):
    story, asleep = start("story"), start("sleeps")
    assert inbox(site) == [story.id]

    story.answer("yes")
    Waiting(site.api, None, "confirms", asleep.id).run(input={"log": []})

    assert inbox(site) == [asleep.id]


def test_approvals_reads_no_sleeping_thread(serve):
    """On SQLite. With so few rows, Postgres may choose any plan."""
    serve(graphs=GRAPHS)

    assert "agentseek_thread_asking" in approvals.waiting_threads().explain()


def test_the_list_of_waits_is_searched_and_filtered(site, start):
    both, given_up = start("parallel"), start("paid").run(input={"given": "skip"})
    sleep, event, over = wait_of(both, kind="sleep"), wait_of(both, kind="event"), wait_of(given_up)
    expected = {
        "": {sleep, event, over},
        "status=open": {sleep, event},
        "status=closed": {over},
        "status=given_up": {over},
        "status=stuck": set(),
        "kind=sleep": {sleep},
        "q=pai": {event, over},
        f"q={both.id[:8]}": {sleep, event},
        f"thread={given_up.id}": {over},
    }

    assert {query: set(rows_of(site.get(f"{WAITS}?{query}"))) for query in expected} == expected
    assert f"Event paid Given up {given_up.id[:8]}" in text_of(site.get(WAITS))
    for path in ("?thread=x", "?status=%00", "?q=%00", "%00/change/", f"{'9' * 30}/change/"):
        assert site.request("GET", WAITS + path).status_code < 500, path
    assert "/do/" not in site.page(WAITS, event, "viewer").text
    assert site.request("GET", WAITS, "nobody").status_code == 403


def test_more_waits_cost_no_more_queries(site, start):
    start("parallel")
    before = [queries_of(site, path) for path in (INBOX, WAITS)]
    start("parallel")

    assert [queries_of(site, path) for path in (INBOX, WAITS)] == before


def test_an_operator_sends_the_event_and_wakes_the_thread(site, start):
    thread = start("nested")
    event = wait_of(thread)
    assert "Nothing was done. The event's data" in press(site, event, "send", data="{")

    site.act(WAITS, event, "send", "wake_wait", data='{"iban": "private"}', **form_of(site, event))
    site.settled(thread.id)
    sleep = wait_of(thread)
    assert "A sleep takes no event" in press(site, sleep, "send", data="1")
    site.act(WAITS, sleep, "wake", "wake_wait", **form_of(site, sleep))

    thread.comes_to([{"iban": "private"}, "slept"])
    assert thread.outcomes == ["event", "woken"]
    assert "wake_wait Sent the event paid" in site.history(WAITS, event)
    assert "private" not in site.history(WAITS, event)
    assert "Woke the thread" in text_of(site.get(""))
    assert "Nothing was done. The wait is over." in press(site, sleep, "wake")


def test_several_threads_are_woken_at_once(site, start):
    asleep, unpaid, paid = start("sleeps"), start("paid"), start("paid").send("paid", 1)

    told = site.act_in_bulk(WAITS, list(map(wait_of, (asleep, unpaid, paid))), "wake", "wake_wait")

    assert "done for 2 waits. Skipped 1 wait. The wait is over." in told
    asleep.comes_to(["slept"])
    unpaid.comes_to([None])


@pytest.mark.parametrize(("action", "result"), [("send", 7), ("wake", None)])
def test_a_double_click_does_it_once(site, start, action, result):
    thread = start("loops")
    form = form_of(site, wait := wait_of(thread)) | {"data": "7"}

    with ThreadPoolExecutor() as pool:
        pages = list(pool.map(lambda _: press(site, wait, action, **form), range(3)))
    site.settled(thread.id)
    pages.append(press(site, wait, action, **form))

    assert sum("Nothing was done" in page for page in pages) == 3
    thread.send("tick", 1).send("tick", 2).comes_to([result, 1, 2])
    assert thread.kept == []


def test_a_refused_wake_up_is_shown_and_keeps_no_event(site, start, suspend):
    asking, thread = start("asks"), start("paid")
    wait = wait_of(thread)
    suspend()

    for action in ("send", "wake"):
        assert re.search("Nothing was done[^<]*suspended", press(site, wait, action, data="1"))
    assert (thread.kept, thread.outcomes) == ([], [None])
    assert "root" not in site.history(WAITS, wait)

    for late in (asking, thread):
        late.let_pass(4 * graphs.DAY)
    eventually(lambda: Wait.objects.exclude(problem="").count(), 2)
    for path in (INBOX, f"{WAITS}?status=stuck", f"{THREADS}{thread.id}/change/"):
        assert "suspended" in text_of(site.get(path)), path


def test_an_event_after_the_deadline_is_refused(site, start):
    thread = start("paid").let_pass(4 * graphs.DAY, rings=False)

    assert "Its deadline has passed" in press(site, wait_of(thread), "send", data="1")
    assert (thread.kept, Run.objects.count()) == ([], 1)


def test_a_wake_up_that_was_cancelled_is_stuck_until_it_is_woken_again(site, start):
    thread = start("pays_then_works")
    form = form_of(site, wait := wait_of(thread))
    graphs.gate.clear()
    graphs.reached.clear()
    try:
        press(site, wait, "send", data="1", **form)
        assert graphs.reached.wait(30)
        assert "being woken already" in press(site, wait, "wake")
        site.api.runs.cancel(thread.id, str(Run.objects.latest("created_at").pk), action="rollback")
    finally:
        graphs.gate.set()
    site.settled(thread.id)

    assert "will not go on by itself" in text_of(site.get(f"{WAITS}?status=stuck"))
    assert "The thread has changed" in press(site, wait, "wake", **form)
    assert "its event has come" in press(site, wait, "send", data="2")
    press(site, wait, "wake", **form_of(site, wait))
    thread.comes_to([1])


def test_a_threads_page_shows_its_waits_and_events_and_takes_no_answer_to_them(site, start):
    thread = start("story").run(input={"log": []}).answer("yes")
    thread.send(MARKUP, {"api_key": SECRET, "note": "early"})
    found = Thread.objects.get()
    form = {"interrupt": Wait.objects.open().get().interrupt_id, "revision": found.revision}

    page = site.page(THREADS, thread.id)
    answered = site.request("POST", f"{THREADS}{thread.id}/do/answer/", data=form | {"answer": "1"})

    text = text_of(page)
    assert "Waiting for the event paid It goes on in 3 d at the latest" in text
    assert re.search("Event paid Waiting .* Question Answered .* Question Given up", text)
    assert "early" in text.partition("Kept events")[2]
    assert not [x for x in (SECRET, MARKUP, "/do/answer/", "/do/continue/") if x in page.text]
    assert "Nothing was done" in text_of(answered)


def test_a_held_run_and_a_skipped_firing_say_why(site, start):
    thread = start("sleeps")
    cron = site.api.crons.create_for_thread(thread.id, "sleeps", schedule="0 0 29 2 *", input={})
    Cron.objects.update(next_run_date=clock.now())
    eventually(lambda: "Skipped" in text_of(site.get(CRONS)))
    held = thread.create(input={"log": []}, after_seconds=3600)
    Run.objects.filter(pk=held).update(run_at=clock.now())

    for page in (site.get(CRONS), site.page(CRONS, cron["cron_id"])):
        assert "The thread is paused" in text_of(page)
    for page in (site.page(RUNS, held), site.page(THREADS, thread.id)):
        assert "It is held while its thread is paused" in text_of(page)
    assert "Held until" in text_of(site.get(RUNS))


def test_the_playground_shows_a_sleep_until_a_message_or_its_time_ends_it(site, start):
    thread = Waiting(site.api, None, "sleeps", str(uuid4()))
    here, query = f"agentseek/playground/{thread.id}/", "?assistant="
    query += site.api.assistants.search(graph_id="sleeps")[0]["assistant_id"]

    def news():
        return site.get(f"{here}live/").json()

    for _ in range(2):
        site.request("POST", f"{here}do/send/{query}", data={"json": "{}"}).raise_for_status()
        eventually(lambda: "Asleep" in news()["panels"]["chat"])
        assert not news()["is_asking"]
        assert "<form" not in news()["panels"]["chat"]
    thread.let_pass(3 * graphs.DAY)

    eventually(lambda: "slept" in news()["panels"]["chat"])
    assert [x.outcome for x in Wait.objects.order_by("pk")] == ["given_up", "deadline"]
