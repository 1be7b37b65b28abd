"""The values that a process remembers stay within their budget."""

from checkpoints import recent
from checkpoints.blobs import Value
from checkpoints.tables import Place

HERE = Place("thread", "", "checkpoint")


def kept_after(monkeypatch, *noted):
    monkeypatch.setattr(recent, "_BUDGET_BYTES", 10)
    values = recent.Recent()
    for channel, size in noted:
        values.note(HERE, channel, Value("bytes", bytes(size)))
    return {name: len(seen.value.data) for name in "abc" if (seen := values.get(HERE, name))}


def test_the_value_that_was_noted_longest_ago_makes_room(monkeypatch):
    assert kept_after(monkeypatch, ("a", 4), ("b", 4), ("a", 5), ("c", 4)) == {"a": 5, "c": 4}


def test_a_value_over_the_budget_is_not_kept_and_nor_is_the_one_it_replaces(monkeypatch):
    assert kept_after(monkeypatch, ("a", 4), ("b", 4), ("a", 11)) == {"b": 4}
