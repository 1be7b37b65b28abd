import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain_core.messages import RemoveMessage
from langgraph.types import Command

from agentseek import DjangoSaver
from agentseek.core.db.sql import execute
from checkpoints import blobs
from checkpoints.deletion import delete_for_runs, delete_threads
from checkpoints.operations import Put, PutWrites
from checkpoints.reader import CheckpointRow, newest_row
from tests.checkpoints.support import (
    Everything,
    approval,
    chat,
    checkpoint_of,
    everything_stored,
    in_transaction,
    line,
    noise,
    on,
    put,
    reply,
    say,
)


def contents(graph, thread_id="t"):
    return [message.content for message in graph.get_state(on(thread_id)).values["messages"]]


def read_afresh(source, config):
    with DjangoSaver(source) as fresh:
        return fresh.get(config)["channel_values"]


def test_a_removed_message_is_gone_from_the_tables_once_the_thread_is_pruned(saver):
    graph = chat(saver)
    for text in ("one", "two", "my password", "four"):
        graph.invoke(say(text), on("t"))
    removals = [RemoveMessage("my password"), RemoveMessage("re my password")]
    graph.update_state(on("t"), {"messages": removals})
    before = contents(graph)
    assert noise("my password").encode() in everything_stored(saver)

    saver.prune(["t"])

    assert contents(graph) == before
    assert b"my password" not in everything_stored(saver)
    assert noise("my password").encode() not in everything_stored(saver)


def test_a_deleted_thread_leaves_no_trace_in_the_files(tmp_path):
    def in_files():
        return any(b"my password" in file.read_bytes() for file in Path(tmp_path).iterdir())

    with DjangoSaver(tmp_path / "db") as saver:
        put(saver, on("t"), {"note": "my password"})
        assert in_files()
        saver.delete_thread("t")
        assert not in_files()


def test_pruning_keeps_what_a_delta_channel_replays_and_nothing_else(saver):
    graph = line(Everything, ("reply", reply), checkpointer=saver)
    for n in range(11):
        graph.invoke(say(f"turn {n}") | {"log": [n], "text": f"draft {n}."}, on("t", f"r{n}"))

    saver.prune(["t"])

    assert [x.values["log"] for x in graph.get_state_history(on("t"))] == [list(range(11))]
    assert b"draft 9." not in everything_stored(saver)
    assert graph.invoke(say("more") | {"log": [11]}, on("t", "r11"))["log"] == list(range(12))
    saver.delete_for_runs(["r10", "r11"])
    assert saver.get_stats().total_bytes == 0


def test_a_waiting_approval_is_answerable_after_a_prune_and_in_a_copy(saver):
    graph = approval(saver)
    graph.invoke({"asks": 2, "log": ["start"]}, on("t", "r1"))
    graph.invoke(Command(resume="first"), on("t", "r2"))

    saver.prune(["t"])
    saver.copy_thread("t", "copy")

    assert graph.invoke(Command(resume="yes"), on("t", "r3"))["log"] == ["start", "first", "yes"]
    saver.delete_for_runs(["r1", "r2", "r3"])
    assert graph.invoke(Command(resume="no"), on("copy"))["log"] == ["start", "first", "no"]


def test_a_thread_is_not_copied_over_another(saver):
    put(saver, on("a"), {"x": 1})
    put(saver, on("b"), {"x": 2})

    with pytest.raises(ValueError, match="'b' has checkpoints"):
        saver.copy_thread("a", "b")


def test_deleting_a_run_that_answered_asks_its_question_again(saver):
    graph = approval(saver)
    graph.invoke({"asks": 2}, on("t", "r1"))
    asked = saver.get_tuple(on("t"))
    graph.invoke(Command(resume="yes"), on("t", "r2"))
    asked_again = saver.get_tuple(on("t"))
    graph.invoke(Command(resume="yes"), on("t", "r3"))

    saver.delete_for_runs(["r3"])
    assert saver.get_tuple(on("t")) == asked_again
    in_transaction(saver, delete_for_runs, saver.serde, ["r2"], "t")
    assert saver.get_tuple(on("t")) == asked

    graph.invoke(Command(resume="no"), on("t", "r4"))
    assert graph.invoke(Command(resume="never"), on("t", "r5"))["log"] == ["no", "never"]


def test_the_latest_special_write_stands_whichever_run_wrote_before(saver):
    config = put(saver, on("t"), {})
    for run_id, error in [("a", 1), ("b", 2), ("a", 3)]:
        saver.put_writes(config | {"metadata": {"run_id": run_id}}, [("__error__", error)], "task")
        assert saver.get_tuple(config).pending_writes == [("task", "__error__", error)]


def test_delete_checkpoint_says_whether_there_was_one(saver):
    where = put(saver, on("t", checkpoint_ns="child"), {"x": 1})["configurable"]

    assert not saver.delete_checkpoint("t", where["checkpoint_id"])
    assert saver.delete_checkpoint("t", where["checkpoint_id"], "child")
    assert not saver.delete_checkpoint("t", where["checkpoint_id"], "child")


def test_a_save_survives_another_process_deleting_what_it_builds_on(saver, source):
    values = {"same": noise(1, 4000), "grown": noise(2, 4000)}
    parent = put(saver, on("t"), values)
    values = values | {"grown": values["grown"] + "more"}
    operation = saver._of_checkpoint(Put(parent, checkpoint_of(values), {}, {"grown": 2}))

    with DjangoSaver(source) as other:
        other.delete_thread("t")
    saver._database.writer.write_sync(operation)

    assert read_afresh(source, on("t")) == values


def test_a_save_survives_the_one_before_it_being_dropped(saver, source):
    values = {"text": noise(1, 4000)}
    dropped = saver._of_checkpoint(Put(on("t"), checkpoint_of(values), {}, {"text": 1}))

    saver.put(dropped.result, checkpoint_of(values), {}, {})

    assert read_afresh(source, on("t")) == values


def test_a_batch_that_is_applied_twice_stores_nothing_twice(saver):
    first = saver._of_checkpoint(Put(on("t"), checkpoint_of({"a": noise(1, 4000)}), {}, {"a": 1}))
    writes = [("a", noise(2, 4000)), ("__interrupt__", "why?")]
    batch = [first, *(saver._of_writes(PutWrites(first.result, writes, "task")) for _ in range(2))]
    in_transaction(saver, type(first).apply, batch)
    once = saver.get_stats(), saver.get_tuple(on("t"))

    in_transaction(saver, type(first).apply, batch)

    assert (saver.get_stats(), saver.get_tuple(on("t"))) == once


def test_a_save_does_not_wait_for_a_deletion_that_is_under_way(postgres_url):
    has_deleted, has_saved = threading.Event(), threading.Event()

    def delete_slowly(alias):
        delete_threads(alias, ["t"])
        has_deleted.set()
        assert has_saved.wait(60)

    values = {"text": noise(1, 4000)}
    with DjangoSaver(postgres_url) as saver, ThreadPoolExecutor() as pool:
        parent = put(saver, on("t"), values)
        deletion = pool.submit(in_transaction, saver, delete_slowly)
        assert has_deleted.wait(60)
        saver.put(parent, checkpoint_of(values), {}, {})
        has_saved.set()
        deletion.result()

    assert read_afresh(postgres_url, on("t")) == values


def test_a_read_starts_again_if_a_prune_comes_between_its_statements(saver, source, monkeypatch):
    parent, load = put(saver, on("t"), {"text": noise(1, 4000)}), blobs.load

    def overtaken(*args):
        monkeypatch.undo()
        put(saver, parent, {"text": noise(2, 4000)})
        saver.prune(["t"])
        return load(*args)

    monkeypatch.setattr(blobs, "load", overtaken)

    assert read_afresh(source, on("t")) == {"text": noise(2, 4000)}


@pytest.mark.slow
def test_a_chat_that_is_pruned_while_it_runs_loses_no_message(saver, source):
    graph, is_over = chat(saver), threading.Event()

    def keep_pruning():
        with DjangoSaver(source) as other:
            while not is_over.wait(0.005):
                other.prune(["t"])

    with ThreadPoolExecutor() as pool:
        pruning = pool.submit(keep_pruning)
        try:
            for n in range(25):
                graph.invoke(say(f"turn {n}"), on("t"))
        finally:
            is_over.set()
        pruning.result()

    assert len(read_afresh(source, on("t"))["messages"]) == 50


@pytest.mark.parametrize("size", [10, 5000])
async def test_a_row_that_was_read_ahead_opens_unless_its_large_values_are_gone(source, size):
    with DjangoSaver(source) as saver, DjangoSaver(source) as other:
        graph = line(Everything, ("keep", lambda state: {}), checkpointer=saver)
        for run_id in ("kept", "deleted"):
            await graph.ainvoke({"text": noise(run_id, size)}, on("t", run_id))
        [columns] = await other._run(execute, other._database.alias, newest_row("'t'"))
        await saver.adelete_for_runs(["deleted"])

        found = await other._aget_row(CheckpointRow.of(columns))

    expected = noise("deleted" if size == 10 else "kept", size)
    assert found.checkpoint["channel_values"]["text"] == expected
