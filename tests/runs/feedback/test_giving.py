"""Feedback over the API and from Python."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO, StringIO
from uuid import UUID

import pytest
from django.core.management import call_command

import agentseek
from agentseek.core.db.bridge import atomic
from agentseek.privacy.belongings import Belongings
from agentseek.privacy.export import export
from runs.feedback import giving
from runs.feedback.models import Feedback
from runs.models import Run
from runs.webhooks.models import Delivery
from tests.runs.feedback.support import GRAPHS, HELLO, Person, discard, path_of
from tests.support.services import eventually
from threads.models import Thread


def changes(counted):
    return [call[1:] for call in counted]


def test_a_second_score_replaces_the_first_and_can_be_withdrawn(ann, counted):
    run = ann.run()
    first = ann.give(run, score=True, comment="Good").json()
    assert (first["run_id"], first["score"], first["comment"]) == (run["run_id"], 1, "Good")
    assert ann.given(run) == [first]

    second = ann.give(run, score=0).json()
    on_a_message = ann.give(run, score=1, message_id="m").json()
    assert (second["feedback_id"], second["comment"]) == (first["feedback_id"], None)
    assert ann.given(run) == [second, on_a_message]
    assert ann.give(run, comment="Rude").json()["score"] == 0

    statuses = [ann.http.delete(path_of(run), params={"key": "thumbs"}).status_code for _ in "12"]
    assert (statuses, ann.given(run)) == ([204, 404], [on_a_message])
    scores = [(None, 1), (1, 0), (0, 0), (0, 0), (0, 1)]
    assert changes(counted) == [("thumbs", *pair) for pair in scores]


def test_scores_that_race_leave_one_row_and_true_counts(ann, counted):
    run = ann.run()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: ann.give(run, key="n", score=n).status_code, range(16)))

    [left] = ann.given(run)
    assert answers == [200] * 16
    olds, news = ([call[n] for call in counted] for n in (2, 3))
    assert (olds, news[-1]) == ([None, *news[:-1]], left["score"])


def test_whoever_may_read_a_run_rates_it_and_reads_only_their_own_words(ann, bob):
    private, shared = ann.run(), ann.run(ann.thread(shared=True))
    assert bob.give(private, score=1).status_code == 404
    assert bob.http.get(path_of(private)).status_code == 404
    assert bob.give(private | {"thread_id": shared["thread_id"]}, score=1).status_code == 404

    agentseek.give_feedback(shared["run_id"], "thumbs", 0.5, comment="The judge's")
    ann.give(shared, score=1, comment="Ann's")
    assert bob.http.delete(path_of(shared), params={"key": "thumbs"}).status_code == 404
    bob.give(shared, score=0, comment="Bob's", value="His", source="judge", made_by=ann.name)

    seen = [(x["score"], x["is_own"], x["comment"], x["value"]) for x in ann.given(shared)]
    assert seen == [(1, True, "Ann's", None), (0, False, None, None)]
    assert bob.name not in str(ann.given(shared))
    assert bob.http.get(f"/threads/{shared['thread_id']}/feedback").json() == bob.given(shared)
    everyones = [
        (x["source"], x["user"], x["score"]) for x in agentseek.list_feedback(shared["run_id"])
    ]
    assert everyones == [("judge", None, 0.5), ("user", ann.name, 1), ("user", bob.name, 0)]


def test_a_run_that_has_not_ended_can_be_rated(ann, counted):
    run = ann.client.runs.create(ann.thread(), "chat", input=HELLO, after_seconds=9999)

    assert ann.give(run, score=1).status_code == 200
    assert counted[0][0].is_active
    ann.client.runs.cancel(run["thread_id"], run["run_id"], action="rollback")
    assert agentseek.list_feedback(run["run_id"]) == []


def test_bad_feedback_is_refused_with_its_cause(ann, monkeypatch):
    run = ann.run()
    wrong = [
        ("score", '"score": "1"'),
        ("score", '"score": 1e10'),
        ("score", f'"score": {"9" * 400}'),
        ("", '"score": NaN'),
        ("", '"score": 1e999'),
        ("needs a score", '"comment": ""'),
        ("comment", r'"comment": "a\u0000"'),
        ("comment", f'"comment": "{"x" * 10_001}"'),
        ("message_id", f'"score": 1, "message_id": "{"x" * 256}"'),
        ("20,000", f'"value": "{"x" * 20_000}"'),
        *(("key", f'"score": 1, "key": "{x}"') for x in ("", "x" * 101, r"a\nb", r"\ud800")),
    ]
    for cause, fields in wrong:
        answer = ann.http.post(path_of(run), content=f'{{"key": "k", {fields}}}')
        assert (answer.status_code, cause in answer.json()["detail"]) == (422, True), fields[:40]
    assert ann.http.delete(path_of(run), params={"key": "a\0"}).status_code == 422
    assert ann.given(run) == []

    monkeypatch.setattr(giving, "MOST_ROWS", 2)
    assert [ann.give(run, key=x, score=1).status_code for x in "abca"] == [200, 200, 409, 200]


def test_the_python_api_joins_a_transaction_and_has_async_forms(ann):
    run = Run.objects.get(pk=(shown := ann.run())["run_id"])
    with pytest.raises(ZeroDivisionError), atomic():
        agentseek.give_feedback(run, "tone", 1)
        raise ZeroDivisionError
    assert agentseek.list_feedback(run) == []
    with pytest.raises(agentseek.Invalid, match="score"):
        agentseek.give_feedback(run, "tone", float("nan"))
    with pytest.raises(agentseek.NotFound):
        agentseek.give_feedback(UUID(int=1), "tone", 1)

    async def judge():
        await agentseek.agive_feedback(run, "tone", 0.25)
        await agentseek.agive_feedback(run, "tone", True, user=ann.name)
        withdrawn = [await agentseek.awithdraw_feedback(run, "tone") for _ in "12"]
        return withdrawn, [x["user"] for x in await agentseek.alist_feedback(run)]

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(asyncio.run, judge()).result() == ([True, False], [ann.name])
    assert [x["score"] for x in ann.given(shown)] == [1]


def judge(run, **_):
    agentseek.give_feedback(run, "short", len(run.thread.values["messages"]) < 3, comment="Two")


def test_a_receiver_judges_a_stateless_run_and_the_verdict_outlives_it(ann, counted):
    agentseek.run_ended.connect(judge)
    try:
        run_id = ann.client.runs.create(None, "chat", input=HELLO)["run_id"]
        eventually(lambda: len(agentseek.list_feedback(run_id)), 1)
        eventually(lambda: not Delivery.objects.undelivered_signals().exists())
    finally:
        agentseek.run_ended.disconnect(judge)
    discard(run_id)

    assert [(x["score"], x["comment"]) for x in agentseek.list_feedback(run_id)] == [(1, "Two")]
    assert changes(counted) == [("short", None, 1)]
    assert [x["comment"] for x in exported(ann)] == ["Two"]
    agentseek.erase_user(ann.name)
    assert agentseek.list_feedback(run_id) == []


def exported(person):
    export(Belongings.of_user(person.name), file := BytesIO())
    return json.loads(file.getvalue())["feedback"]


def test_feedback_is_exported_and_erased_with_its_giver_wherever_they_left_it(ann, bob, counted):
    run = ann.run(ann.thread(shared=True))
    for person in (ann, bob):
        person.give(run, score=1, comment=f"By {person.name}")
    agentseek.give_feedback(run["run_id"], "tone", comment="By the judge")

    assert [x["comment"] for x in exported(bob)] == [f"By {bob.name}"]
    assert [x["comment"] for x in exported(ann)] == [f"By {ann.name}", "By the judge"]
    agentseek.erase_user(bob.name)
    assert [x["user"] for x in agentseek.list_feedback(run["run_id"])] == [ann.name, None]
    Thread.objects.filter(pk=run["thread_id"]).delete()
    assert (agentseek.list_feedback(run["run_id"]), len(counted)) == ([], 3)


@pytest.mark.parametrize(
    ("graph", "durability"), [("shop", "exit"), ("nested", "async"), ("parallel", "async")]
)
def test_feedback_on_a_message_goes_to_the_run_that_wrote_it(ann, graph, durability):
    thread, runs = ann.thread(), []
    for _ in range(2):
        for start in ({}, {"input": None, "command": {"resume": "yes"}}):
            runs.append(ann.run(thread, graph, durability=durability, **start)["run_id"])
    replies = [x for x in ann.client.threads.get(thread)["values"]["messages"] if x["type"] == "ai"]

    rated = [(x["content"], rate(ann, thread, x["id"]).json()["run_id"]) for x in replies]

    assert sorted(rated) == sorted(zip(["Hello.", "You said yes."] * 2, runs, strict=True))


def rate(person, thread, message_id):
    body = {"key": "thumbs", "score": 1, "message_id": message_id}
    return person.http.post(f"/threads/{thread}/feedback", json=body)


def test_no_run_is_rated_for_a_message_whose_writer_is_unknown(ann, bob):
    thread = ann.thread()
    assert rate(ann, thread, "unheard of").status_code == 404
    first, _ = ann.run(thread), ann.run(thread)
    message = ann.client.threads.get(thread)["values"]["messages"][1]["id"]
    assert rate(bob, thread, message).status_code == 404
    assert rate(ann, thread, message).json()["run_id"] == first["run_id"]

    copy = ann.http.post(f"/threads/{thread}/copy").json()["thread_id"]
    ann.http.post("/threads/prune", json={"thread_ids": [thread], "strategy": "keep_latest"})
    for where, what in ((thread, "unheard of"), (thread, message), (copy, message)):
        assert "is known to have written" in rate(ann, where, what).json()["detail"]


def test_without_auth_each_api_key_is_a_giver_and_is_erased_as_a_tenant(serve):
    server = serve(graphs=GRAPHS)
    run, own = Person(server).run(), {}
    for name in ("web", "phone"):
        call_command("createkey", name, stdout=(printed := StringIO()))
        own[name] = server.http(**{"x-api-key": re.search(r"agentseek_\w+", printed.getvalue())[0]})
        own[name].post(path_of(run), json={"key": "thumbs", "comment": name}).raise_for_status()

    seen = [(x["comment"], x["is_own"]) for x in own["web"].get(path_of(run)).json()]
    assert seen == [("web", True), ("phone", False)]
    call_command("erase", "--tenant", "web", stdout=StringIO())
    assert Feedback.objects.get().comment == "phone"
