"""The saver with a key of its own."""

import pytest

from agentseek import DjangoSaver
from agentseek.core.encryption.errors import CannotOpen
from tests.checkpoints.support import chat, noise, on, say

OLD, NEW = b"old-key-16-bytes", "the-new-key-has-thirty-two-bytes"


def test_a_key_is_needed_to_read_or_copy_and_comes_from_no_variable(source, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_AES_KEY", OLD.decode())
    with DjangoSaver(source, key=OLD) as saver:
        chat(saver).invoke(say("hello"), on("t", note="a secret"))

    for key in (None, NEW):
        with DjangoSaver(source, key=key) as saver:
            with pytest.raises(CannotOpen, match="which was not given"):
                chat(saver).invoke(say("again"), on("t"))
            with pytest.raises(CannotOpen):
                saver.copy_thread("t", "copy")

    with DjangoSaver.from_conn_string(source, key=[NEW, OLD]) as saver:
        saver.copy_thread("t", "copy")
    with DjangoSaver(source, key=NEW) as saver:
        state = chat(saver).get_state(on("copy"))
    assert [x.content for x in state.values["messages"]] == ["hello", noise("hello")]
    assert state.metadata["note"] == "a secret"


@pytest.mark.slow
def test_a_sealed_chat_is_within_a_third_of_its_plain_size():
    def size(key):
        with DjangoSaver(":memory:", key=key) as saver:
            for turn in range(20):
                chat(saver).invoke(say(f"turn {turn}"), on("t"))
            return saver.get_stats().total_bytes

    assert size(OLD) < 1.3 * size(None)
