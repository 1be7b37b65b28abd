"""Storage grows with what was said, and reading takes a fixed number of statements."""

import random
from typing import TypedDict

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import MessagesState

from agentseek import DjangoSaver
from agentseek.core.db.sql import execute
from checkpoints import recent
from checkpoints.deltas import diff, patch
from checkpoints.sizes import storage, stored_bytes
from checkpoints.tables import BLOBS, CHECKPOINTS, WRITES
from tests.checkpoints.support import (
    Everything,
    chat,
    in_transaction,
    line,
    noise,
    on,
    put,
    reply,
    say,
    statements,
)
from tests.support.features import needs_delta_channel


class Cipher:
    def __init__(self):
        self.aes = AESGCM(AESGCM.generate_key(128))

    def encrypt(self, plaintext):
        nonce = random.randbytes(12)
        return "gcm", nonce + self.aes.encrypt(nonce, plaintext, None)

    def decrypt(self, ciphername, ciphertext):
        assert ciphername == "gcm"
        return self.aes.decrypt(ciphertext[:12], ciphertext[12:], None)


class Document(TypedDict, total=False):
    turn: str
    text: str
    files: dict


def append_text(saver):
    def node(state):
        return {"text": state.get("text", "") + noise(state["turn"])}

    return line(Document, ("node", node), checkpointer=saver), lambda turn: {"turn": turn}


def edit_files(saver):
    def node(state):
        files = state.get("files", {}) | {state["turn"]: noise(state["turn"])}
        return {"files": {name: files[name] for name in sorted(files, key=lambda x: noise(x, 8))}}

    return line(Document, ("node", node), checkpointer=saver), lambda turn: {"turn": turn}


def plain_chat(saver):
    return chat(saver), say


def chat_in_a_subgraph(saver):
    inner = line(MessagesState, ("reply", reply))
    return line(MessagesState, ("inner", inner), checkpointer=saver), say


def growth(saver, make, turns=24):
    """The bytes stored after so many turns, and after twice as many."""
    (graph, turn), sizes = make(saver), []
    for n in range(2 * turns):
        graph.invoke(turn(f"turn {n}"), on("t"))
        if n + 1 in (turns, 2 * turns):
            sizes.append(in_transaction(saver, storage, "t")["total_bytes"])
    return sizes


@pytest.mark.parametrize("make", [plain_chat, append_text, edit_files, chat_in_a_subgraph])
@pytest.mark.slow
def test_twice_the_turns_take_about_twice_the_space(make):
    with DjangoSaver(":memory:") as saver:
        half, whole = growth(saver, make)

    assert whole < 2.3 * half
    assert whole < 48 * (12_000 if make is chat_in_a_subgraph else 5000)


@pytest.mark.slow
def test_values_that_this_process_does_not_remember_are_still_stored_as_differences(
    saver, monkeypatch
):
    monkeypatch.setattr(recent, "_BUDGET_BYTES", 0)

    half, whole = growth(saver, plain_chat)

    assert whole < 2.3 * half


@pytest.mark.slow
def test_an_encrypted_thread_is_as_small_and_shows_no_text(source):
    serde = EncryptedSerializer(Cipher())
    with DjangoSaver(source, serde) as saver:
        half, whole = growth(saver, plain_chat)
        put(saver, on("short"), {"note": "attack at dawn"})
        saver.delete_checkpoint(**list(saver.list(on("t")))[-6].config["configurable"])
        columns = [
            (CHECKPOINTS, "header"),
            (CHECKPOINTS, "inline"),
            (WRITES, "value"),
            (BLOBS, "data"),
        ]
        sql = " UNION ALL ".join(f"SELECT {column} FROM {table}" for table, column in columns)
        stored = [row[0] for row in in_transaction(saver, execute, sql) if row[0]]

    assert whole < 2.3 * half
    assert stored
    assert all(x.startswith(b"+gcm\0") and b"attack at dawn" not in x for x in stored)
    with DjangoSaver(source, serde) as reopened:
        assert chat(reopened).get_state(on("t")).values["messages"][-1].content == noise("turn 47")
    with DjangoSaver(source) as keyless, pytest.raises(ValueError, match="encrypted"):
        keyless.get_tuple(on("t"))


@needs_delta_channel
@pytest.mark.slow
def test_reading_takes_the_same_few_statements_however_long_the_thread(saver, source):
    graph = line(Everything, ("reply", reply), checkpointer=saver)
    counts = []
    for turns in (range(3), range(3, 33)):
        for n in turns:
            graph.invoke(say(f"turn {n}") | {"log": [n]}, on("t"))
        with DjangoSaver(source) as fresh:
            with statements() as state:
                values = graph.copy({"checkpointer": fresh}).get_state(on("t")).values
            with statements() as listing:
                listed = list(fresh.list(on("t")))
        assert values["log"] == list(range(turns.stop))
        assert len(listed) == 3 * turns.stop
        counts.append((len(state), len(listing)))

    assert counts == [(3, 2), (3, 2)]


def test_a_chain_stays_short_and_every_version_readable(saver, source):
    config, texts = on("t"), [noise("start", 2000)]
    for n in range(300):
        texts.append(texts[-1] + noise(n, 20))
        config = put(saver, config, {"text": texts[-1]})

    bases = dict(in_transaction(saver, execute, f"SELECT blob_id, base_id FROM {BLOBS}"))
    depths = {0: 0}
    for blob_id in sorted(bases):
        depths[blob_id] = depths[bases[blob_id]] + 1
    assert max(depths.values()) == 1 + 15 + 15
    with DjangoSaver(source) as fresh:
        assert [x.checkpoint["channel_values"]["text"] for x in fresh.list(on("t"))] == texts[:0:-1]


def test_the_storage_report_adds_up_and_names_small_and_large_channels(saver):
    config = put(saver, on("t"), {"large": noise(1, 8000), "small": noise(2, 200)})
    saver.put_writes(config, [("small", "x")], "task")
    put(saver, on("other"), {"large": noise(3, 8000)})

    report = in_transaction(saver, storage, "t")

    parts = [report[name] for name in ("checkpoints", "channel_values", "pending_writes")]
    assert [part["count"] for part in parts] == [1, 2, 1]
    assert report["total_bytes"] == sum(part["bytes"] for part in parts)
    assert report["total_bytes"] == in_transaction(saver, stored_bytes, ["t"])
    by_channel = report["channel_values"]["by_channel"]
    assert 4000 < by_channel["large"]["bytes"] < 5000
    assert 100 < by_channel["small"]["bytes"] < 300
    stats = saver.get_stats()
    assert (stats.total_checkpoints, stats.total_writes, stats.total_threads) == (2, 1, 2)
    assert stats.total_bytes == in_transaction(saver, stored_bytes, ["t", "other"])


def test_any_bytes_are_rebuilt_from_their_difference():
    chance = random.Random(0)
    for _ in range(1500):
        alphabet = chance.choice([b"a", b"ab", bytes(range(256))])
        base = bytes(chance.choices(alphabet, k=chance.choice([0, 1, 7, 15, 16, 17, 40, 5000])))
        data = bytearray(base)
        for _ in range(chance.randrange(3)):
            at = chance.randint(0, len(data))
            data[at : at + chance.randrange(30)] = chance.choices(alphabet, k=chance.randrange(30))
        assert patch(base, diff(base, bytes(data))) == data


@pytest.mark.slow
def test_scattered_edits_of_a_very_large_value_stay_small():
    base = noise("file", 12_000_000).encode()
    data = b"new" + base[:6_000_000] + b"middle" + base[6_000_000:] + b"end"

    delta = diff(base, data)

    assert len(delta) < 20_000
    assert patch(base, delta) == data
