import pytest

from tests.support.api import EMPTY, finish, log_of, race, refused, status_of, until
from tests.support.features import needs_newer_interrupts, needs_newer_sdk

GRAPH = "two_nodes_ask"


def ask(client, thread, graph=GRAPH):
    """Run until the graph pauses. Returns each open question's id."""
    return questions(client.runs.wait(thread, graph, input=EMPTY))


def answer(client, thread, resume, graph=GRAPH, **options):
    return client.runs.wait(thread, graph, command={"resume": resume}, **options)


def questions(result):
    return {one["value"]: one["id"] for one in result.get("__interrupt__", ())}


def waiting(client, thread):
    return [one["value"] for one in client.threads.get_state(thread)["interrupts"]]


@pytest.mark.parametrize("resume", [False, 0, "", [], {"ok": True}])
def test_any_value_is_an_answer(client, thread, resume):
    ask(client, thread)

    assert answer(client, thread, resume)["log"] == [f"pay:{resume}", "two"]


def test_deleting_an_answer_opens_its_question_again(client, thread):
    ask(client, thread)

    client.runs.delete(thread, finish(client, thread, GRAPH, command={"resume": "yes"}))

    assert waiting(client, thread) == ["Pay?"]
    assert answer(client, thread, "no")["log"] == ["pay:no", "two"]


def test_a_double_click_answers_one_question(client, thread, gate):
    ask(client, thread)
    options = {"command": {"resume": "yes"}, "context": gate.context}

    results = race(4, lambda _: client.runs.create(thread, GRAPH, **options))
    gate.open()

    ends = [client.runs.join(thread, run["run_id"]) for run in results if run != 409]
    assert [list(questions(end)) for end in ends if "__error__" not in end] == [["Ship?"]]
    assert log_of(client, thread) == ["pay:yes", "two"]


@pytest.mark.parametrize("strategy", ["enqueue", "interrupt", "rollback", "reject"])
@needs_newer_sdk
def test_a_click_between_two_questions_answers_neither(client, thread, gate, strategy):
    ask(client, thread)
    run = gate.hold(client, thread, GRAPH, command={"resume": "yes"})

    # It is refused at once, or fails when its turn comes.
    with pytest.raises(Exception, match=r"No interrupt|already has"):
        options = {"multitask_strategy": strategy, "on_run_created": lambda _: gate.open()}
        answer(client, thread, "again", **options)

    gate.open()
    client.runs.join(thread, run)
    assert waiting(client, thread) == ["Ship?"]


def test_a_stale_id_changes_nothing_and_says_why(client, thread):
    first = ask(client, thread)["Pay?"]
    second = questions(answer(client, thread, {first: "yes"}))["Ship?"]
    state = client.threads.get_state(thread)

    with refused(409, f"{first} is not waiting. These are: {second}"):
        answer(client, thread, {first: "yes"})

    assert client.threads.get_state(thread) == state


def test_an_answer_to_no_question_is_refused(client, thread):
    finish(client, thread)

    with refused(409, "No interrupt is waiting"):
        answer(client, thread, "yes", "steps")


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("graph", [GRAPH, "nested", "sync_parent"])
def test_a_question_can_be_answered_the_instant_it_is_seen(client, thread, graph, durability):
    options = {"stream_mode": "updates", "stream_subgraphs": True, "durability": durability}
    parts = client.runs.stream(thread, graph, input={}, **options)
    [key] = questions(until(parts, lambda part: "__interrupt__" in part.data)[-1].data).values()

    assert "yes" in str(answer(client, thread, {key: "yes"}, graph))
    parts.close()


def test_a_question_is_answered_after_the_state_was_edited(client, thread):
    ask(client, thread)
    client.threads.update_state(thread, {"log": ["edited"]})

    assert answer(client, thread, "yes")["log"] == ["edited", "pay:yes", "two"]
    assert waiting(client, thread) == ["Ship?"]


def test_an_edit_of_the_state_makes_a_questions_id_stale(client, thread):
    key = ask(client, thread)["Pay?"]
    client.threads.update_state(thread, {"log": ["edited"]})

    with refused(409, "No interrupt is waiting"):
        answer(client, thread, {key: "yes"})


@needs_newer_interrupts
def test_a_node_that_asks_twice_gets_each_answer_once(client, thread):
    graph = "one_node_asks_twice"
    first = ask(client, thread, graph)["Sure?"]
    second = questions(answer(client, thread, {first: "a"}, graph))["Really?"]

    with refused(409, "is not waiting"):
        answer(client, thread, {first: "a"}, graph)
    assert answer(client, thread, {second: "b"}, graph) == {"log": ["a", "b"]}


def test_parallel_questions_are_answered_by_id_one_at_a_time(client, thread):
    ids = ask(client, thread, "both_ask")
    with refused(409, "Answer by id"):
        answer(client, thread, "yes", "both_ask")

    assert list(questions(answer(client, thread, {ids["Pay?"]: 1}, "both_ask"))) == ["Ship?"]
    assert len(client.threads.get(thread)["interrupts"]) == 1
    assert answer(client, thread, 2, "both_ask") == {"log": ["pay:1", "ship:2"]}


def test_two_people_answer_parallel_questions_at_once(client, thread):
    ids = list(ask(client, thread, "both_ask").values())

    race(2, lambda n: answer(client, thread, {ids[n]: "yes"}, "both_ask"))

    assert log_of(client, thread) == ["pay:yes", "ship:yes"]


def test_an_answer_that_was_rolled_back_can_be_changed(client, thread, gate):
    ask(client, thread)
    run = gate.hold(client, thread, GRAPH, command={"resume": "yes"})

    client.runs.cancel(thread, run, action="rollback", wait=True)

    assert waiting(client, thread) == ["Pay?"]
    assert answer(client, thread, "no")["log"] == ["pay:no", "two"]


@needs_newer_interrupts
def test_a_past_question_can_be_answered_differently(client, thread):
    ask(client, thread)
    past = client.threads.get_state(thread)["checkpoint"]
    answer(client, thread, "yes")

    asked_again = client.runs.wait(thread, GRAPH, checkpoint=past)

    assert list(questions(asked_again)) == ["Pay?"]
    assert answer(client, thread, "no")["log"] == ["pay:no", "two"]


def test_an_answer_for_a_node_that_the_graph_lacks_fails_clearly(client, thread):
    ask(client, thread)

    run = finish(client, thread, "steps", command={"resume": "yes"})

    assert status_of(client, thread, run) == "error"
    assert "no longer in the graph" in client.runs.join(thread, run)["__error__"]["message"]
    assert answer(client, thread, "yes")["log"] == ["pay:yes", "two"]
