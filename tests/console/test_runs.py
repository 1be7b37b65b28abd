"""Understanding, cancelling and retrying runs."""

import re
from uuid import uuid4

import pytest

from runs.models import Run
from tests.console.support import RUNS, THREADS, rows_of, say, text_of
from tests.support.services import eventually


def retry(site, run):
    return text_of(site.act(RUNS, run, "retry", "retry_run"))


def test_a_failed_runs_page_has_its_input_node_attempt_and_events(site):
    thread, run = site.failed(stream_mode="updates", stream_resumable=True)

    text = text_of(site.page(RUNS, run, "viewer"))

    assert "ConnectionError in publish" in text
    assert 'Input topic: "' in text
    assert 'updates {"plan": {"status": "planned"' in text
    assert "Attempts 1" in text
    assert f"Run {run[:8]} failed in publish" in text_of(site.page(THREADS, thread))


def test_a_runs_events_come_in_pages_that_miss_none(site):
    modes = ["values", "updates", "debug", "tasks", "checkpoints"]
    options = {"stream_mode": modes, "stream_subgraphs": True, "stream_resumable": True}
    thread, run = site.ran("report", {"topic": "x"}, **options)
    streamed = list(site.api.runs.join_stream(thread, run, last_event_id="-1"))

    pages = [site.get(f"{RUNS}{run}/change/?event={first}").text for first in (0, 50)]

    assert 'href="?event=50"' in pages[0]
    assert re.findall(r'id="as-event-(\d+)"', "".join(pages)) == [x.id for x in streamed]


@pytest.mark.slow
def test_a_retry_goes_on_from_the_failed_step_once_as_the_same_user(site):
    thread, run = site.failed(context={"tone": "dry"})

    assert f"Retry of {run[:8]}" in retry(site, run)

    values = site.settled(thread)["values"]
    assert values["log"] == ["asked", "planned", "published"]
    assert values["seen"] == {"tone": "dry", "langgraph_auth_user_id": "ada"}
    assert "retry_run Retried as run" in site.history(RUNS, run)
    assert "retried already" in retry(site, run)


def test_a_retry_has_the_assistants_corrected_settings_under_its_own(site):
    made = site.api.assistants.create("unbuildable", context={"cue": "never", "tone": "old"})
    assistant = made["assistant_id"]
    thread, run = site.ran(assistant, {"topic": "x"}, context={"tone": "own"})
    site.cue(cue := uuid4().hex)
    site.api.assistants.update(assistant, context={"cue": cue, "tone": "new"})

    retry(site, run)

    assert site.settled(thread)["values"]["seen"]["tone"] == "own"


def test_a_retry_sends_the_input_of_a_run_that_saved_nothing(site):
    cue = uuid4().hex
    thread, run = site.ran("unbuildable", {"topic": "x", "log": ["asked"]}, context={"cue": cue})
    assert "out of order" in text_of(site.page(THREADS, thread))
    site.cue(cue)

    retry(site, run)

    assert site.settled(thread)["values"]["log"] == ["asked", "planned", "published"]


def test_a_retry_does_not_apply_a_commands_update_twice(site):
    topic = uuid4().hex
    thread, _ = site.ran("report", {"topic": topic}, interrupt_before=["publish"])
    cue = site.cue(topic)
    _, run = site.ran("report", None, thread, command={"update": {"log": ["noted"]}})
    cue.unlink()

    retry(site, run)

    assert site.settled(thread)["values"]["log"] == ["planned", "noted", "published"]


def test_a_run_is_not_retried_once_its_thread_has_moved_on(site):
    thread, run = site.failed()
    site.api.threads.update_state(thread, {"status": "fixed by hand"}, as_node="publish")

    assert "The thread has moved on" in retry(site, run)

    assert len(site.api.runs.list(thread)) == 1


@pytest.mark.slow
def test_a_stateless_run_is_retried_as_a_new_one(site):
    cue = site.cue(topic := uuid4().hex)
    run = site.api.runs.create(None, "report", input={"topic": topic}, stream_resumable=True)
    eventually(lambda: "ConnectionError" in site.page(RUNS, run["run_id"]).text)
    cue.unlink()

    made = site.act(RUNS, run["run_id"], "retry", "retry_run").url

    eventually(lambda: f"published {topic}" in site.get(made).text)
    assert "retried already" in retry(site, run["run_id"])


@pytest.mark.slow
def test_a_bulk_retry_says_what_it_skipped(site):
    failed = [site.failed() for _ in range(2)]
    _, succeeded = site.ran("report", {"topic": "x"})

    notice = site.act_in_bulk(RUNS, [succeeded, *(run for _, run in failed)], "retry", "retry_run")

    assert "done for 2 runs" in notice
    assert "Skipped 1 run. Only a run that failed" in notice
    assert [site.settled(thread)["status"] for thread, _ in failed] == ["idle", "idle"]


@pytest.mark.slow
def test_pending_runs_say_why_they_wait_and_are_cancelled(site):
    thread = site.thread()
    running, behind, later = (
        site.api.runs.create(thread, "talker", input=say("never"), after_seconds=delay)["run_id"]
        for delay in (0, 0, 3600)
    )
    assert f"It is behind run {running[:8]}" in text_of(site.page(RUNS, behind))
    assert "It is put off until" in text_of(site.page(RUNS, later))

    assert "done for 2 runs" in site.act_in_bulk(RUNS, [behind, later], "cancel", "cancel_run")
    site.act(RUNS, running, "cancel", "cancel_run")

    site.settled(thread)
    cancelled = rows_of(site.get(f"{RUNS}?q={thread}&status__exact=interrupted"))
    assert cancelled == [later, behind, running]
    assert "cancel_run Cancelled the run" in site.history(RUNS, behind)


def test_a_bulk_cancel_starts_none_of_the_runs_that_wait(site):
    thread = site.thread()
    runs = [site.api.runs.create(thread, "talker", input=say("never"))["run_id"] for _ in range(5)]

    notice = site.act_in_bulk(f"{RUNS}?o=8", runs, "cancel", "cancel_run")

    site.settled(thread)
    assert "done for 5 runs" in notice
    assert [Run.objects.get(pk=run).attempt for run in runs[1:]] == [0] * 4


def test_a_run_links_to_its_retry_and_the_overview_to_the_run(site):
    thread, run = site.failed()

    retry(site, run)

    made, page = site.api.runs.list(thread)[0]["run_id"], site.page(RUNS, run)
    assert f'Retried as</dt><dd><a href="/admin/{RUNS}{made}/change/">' in page.text
    assert "do/retry" not in page.text
    assert f'{run}/change/">Run {run[:8]}</a><br>Retried as' in site.get("").text
