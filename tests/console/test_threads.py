"""Finding a thread, reading it, and what can be done to it."""

import json
import re
from urllib.parse import quote
from uuid import uuid4

import pytest
from langgraph_sdk.errors import NotFoundError

from tests.console.support import CHECKPOINTS, RUNS, THREADS, WRITES, plain, rows_of, say, text_of


def timeline(site, thread, before=""):
    """Each step's id and text, newest first."""
    page = site.get(f"{THREADS}{thread}/timeline/?before={before}")
    steps = re.findall(r'<li id="step-([^"]+)"[^>]*>(.*?)</li>', page.text, re.DOTALL)
    return {key: plain(html) for key, html in steps}


def step_called(steps, start):
    return next(key for key, text in steps.items() if text.startswith(start))


@pytest.mark.slow
def test_threads_are_found_by_id_metadata_status_graph_and_date(site):
    team = f"équipe {uuid4().hex}"
    idle, _ = site.ran("report", {"topic": "x"}, site.thread(team=team, ticket=4711))
    asking, _ = site.ran("survey", {"answers": []}, site.thread(team=team))

    def found(query):
        return rows_of(site.get(f"{THREADS}?{query}", "viewer"))

    assert found(f"q={team}") == found(f"q=team={team}&within=hour") == [asking, idle]
    assert found(f"q={idle}") == found(f"q={idle[:13]}") == found("q=ticket=4711") == [idle]
    assert found(f"q={team}&status__exact=interrupted") == [asking]
    assert found(f"q={team}&graph=report") == [idle]
    assert found(f"q={team[:-1]}") == []


def test_a_value_is_found_although_it_is_a_number_or_looks_like_an_id(site):
    order, number = str(uuid4()), uuid4().int % 10**12
    thread = site.thread(order=order, ticket=number, parts=[number + 1])
    site.thread(ticket=number * 10)

    for term in (order, number, number + 1):
        assert rows_of(site.get(f"{THREADS}?q={term}")) == [thread]


def test_the_list_shows_nested_metadata_with_its_closing_brace(site):
    thread = site.thread(the_nested={"a": 1})

    assert '"the_nested": {"a": 1}' in text_of(site.get(f"{THREADS}?q={thread}"))


@pytest.mark.parametrize("moment", ["0001-01-01T00:00:00%2B14:00", "9999-12-31T23:59:59-14:00"])
def test_a_date_at_the_calendars_edge_breaks_no_list(site, moment):
    assert site.request("GET", f"{RUNS}?created_at__gte={moment}").status_code == 200


def test_a_long_conversation_shows_its_end_and_pages_back(site):
    messages = [{"role": "user", "content": f"line {number}."} for number in range(99)]
    thread, _ = site.ran("support", {"messages": messages})

    seen, page = [], site.page(THREADS, thread)
    assert "line 0." not in page.text
    while True:
        seen = re.findall(r"line (\d+)\.", page.text) + seen
        if not (older := re.search(r'href="(\?before=\d+)">Show older', page.text)):
            break
        page = site.get(f"{THREADS}{thread}/change/{older[1]}")

    assert seen == [str(number) for number in range(99)]


def test_the_timeline_names_each_node_and_what_it_changed(site):
    thread, _ = site.failed()

    steps = list(timeline(site, thread).values())

    assert steps[0].startswith("research ")
    assert "Then publish failed with ConnectionError(" in steps[0]
    assert re.match(r'research / rank Subgraph .* sources\[1\] "\w+: forum" Writes', steps[1])
    assert re.match(r'plan .* log\[1\] "planned"', steps[5])
    assert "log[0]" not in steps[5]


@pytest.mark.slow
def test_a_long_timeline_comes_in_pages_that_miss_no_step(site):
    thread = site.thread()
    for topic in "abcd":
        site.ran("report", {"topic": topic}, thread)

    newer = timeline(site, thread)
    older = timeline(site, thread, before=list(newer)[-1])

    assert (len(newer), len(newer | older)) == (30, 4 * 9)
    assert not any("branch" in text.partition("Fork")[0] for text in (newer | older).values())


def test_the_timeline_understands_sends_and_channels_that_save_only_their_writes(site):
    thread, _ = site.ran("tally", {"marks": ["first"]})

    changed = next(iter(timeline(site, thread).values())).partition(" Writes")[0]

    assert changed.startswith("mark ")
    assert re.findall(r'"(\w+)"', changed) == ["a", "b"]


@pytest.mark.slow
def test_a_fork_reruns_with_a_changed_state_and_keeps_the_earlier_branch(site):
    thread, _ = site.ran("report", {"topic": "old"})
    step = step_called(timeline(site, thread), "plan")

    site.act(THREADS, thread, "fork", "fork_thread", checkpoint=step, values='{"topic": "new"}')

    values = site.settled(thread)["values"]
    assert (values["status"], values["log"]) == ("published new", ["planned", "published"])
    steps = timeline(site, thread).values()
    assert ["Earlier branch" in x for x in steps if x.startswith("publish")] == [False, True]
    assert any(x.startswith(f"State edited Branches from {step[-8:]}") for x in steps)
    assert "fork_thread Forked from checkpoint" in site.history(THREADS, thread)


def test_a_fork_inside_a_subgraph_starts_that_subgraph_again(site):
    thread, _ = site.ran("report", {"topic": "x"})
    step = step_called(timeline(site, thread), "research / search")

    site.act(THREADS, thread, "fork", "fork_thread", checkpoint=step)

    assert site.settled(thread)["values"]["log"] == ["planned", "published"]
    steps = timeline(site, thread).values()
    nodes = ("plan", "research / search", "publish")
    assert [sum(x.startswith(node) for x in steps) for node in nodes] == [1, 2, 2]


@pytest.mark.slow
def test_a_fork_from_another_threads_checkpoint_is_refused(site):
    thread, other = (site.ran("report", {"topic": "x"})[0] for _ in range(2))
    step = step_called(timeline(site, other), "plan")

    done = site.act(THREADS, thread, "fork", "fork_thread", checkpoint=step)

    assert "has no checkpoint" in text_of(done)


def test_a_fork_whose_run_is_refused_owns_up_to_its_update(site):
    assistant = site.api.assistants.create("report")["assistant_id"]
    thread, _ = site.ran(assistant, {"topic": "old"})
    form = {"checkpoint": step_called(timeline(site, thread), "plan"), "values": '{"topic": "new"}'}
    site.api.assistants.delete(assistant)

    notice = text_of(site.act(THREADS, thread, "fork", "fork_thread", **form))

    assert site.api.threads.get(thread)["values"]["topic"] == "new"
    assert "Nothing was done" not in notice
    assert "but started no run" in notice
    assert "Changed the state" in site.history(THREADS, thread)


@pytest.mark.slow
def test_a_copy_has_the_state_and_the_owner(site):
    thread, _ = site.ran("report", {"topic": "x"})

    made = site.act(THREADS, thread, "copy", "copy_thread").url.path.split("/")[-3]

    assert made != thread
    assert site.api.threads.get(made)["values"] == site.api.threads.get(thread)["values"]
    assert "done for 1 thread" in site.act_in_bulk(THREADS, [thread], "copy", "copy_thread")


@pytest.mark.slow
def test_pruning_asks_first_and_keeps_the_newest_state(site):
    one, other = (site.ran("report", {"topic": "x"})[0] for _ in range(2))
    assert "cannot be undone" in site.act(THREADS, one, "prune", "prune_thread").text
    assert len(site.api.threads.get_history(one)) > 1

    site.act(THREADS, one, "prune", "prune_thread", post="yes")
    site.act_in_bulk(THREADS, [other], "prune", "prune_thread")

    for thread in (one, other):
        [newest] = site.api.threads.get_history(thread)
        assert newest["values"]["status"] == "published x"
        assert '"published x"' in "".join(timeline(site, thread).values())


def test_an_export_holds_the_state_the_runs_and_the_steps(site):
    thread, run = site.ran("support", say("Hello"))

    file = site.act(THREADS, thread, "export", "export_thread")

    assert file.headers["content-disposition"] == f'attachment; filename="thread-{thread}.json"'
    assert file.json()["thread"]["values"] == site.api.threads.get(thread)["values"]
    assert [x["run_id"] for x in file.json()["runs"]] == [run]
    assert len(file.json()["checkpoints"]) == len(site.api.threads.get_history(thread))
    assert "export_thread Exported" in site.history(THREADS, thread)


@pytest.mark.slow
def test_deleting_shows_counts_and_removes_runs_and_checkpoints(site):
    one, other, spared = (site.ran("report", {"topic": "x"})[0] for _ in range(3))
    asked = text_of(site.get(f"{THREADS}{one}/delete/", "delete_thread"))
    assert "1 thread 1 run 9 checkpoints" in asked
    assert site.request("POST", f"{THREADS}{one}/delete/", "viewer", {"post": 1}).status_code == 403

    site.act(THREADS, one, "delete", "delete_thread", post="yes")
    site.act_in_bulk(THREADS, [other], "delete", "delete_thread")

    for thread in (one, other):
        with pytest.raises(NotFoundError):
            site.api.threads.get(thread)
        assert not any(rows_of(site.get(f"{x}?q={thread}")) for x in (RUNS, CHECKPOINTS, WRITES))
        assert f"delete_thread Deleted thread {thread}" in text_of(site.get(""))
    assert len(rows_of(site.get(f"{CHECKPOINTS}?q={spared}"))) == 9


def test_nested_and_quoted_metadata_is_found(site):
    name = f'Zoë "{uuid4().hex}"'
    tag, quoted = uuid4().hex, json.dumps(name, ensure_ascii=False)
    thread = site.thread(customer={"name": name, "tags": ["a", tag]}, link=f"{tag}=1")
    site.thread(customer={"name": f"{name}x", "tags": [f"x{tag}"]})

    for term in (
        *(name, quoted, f"name={name}", f"customer.name={quoted}", f'"name": {quoted}'),
        *(f"'{tag}'", f"tags={tag}", f"customer.tags = {tag}", f"{tag}=1", f"link={tag}=1"),
    ):
        assert rows_of(site.get(f"{THREADS}?q={quote(term)}")) == [thread], term


def test_a_long_change_can_be_read_to_its_end(site):
    thread, _ = site.ran("report", {"topic": "x", "log": ["long " * 100 + "ending"]})

    first = list(timeline(site, thread).values())[-1]

    assert re.search('Show all.* ending"', first)
