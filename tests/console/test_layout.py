"""Diffs, trees and drawings, on seeded random input."""

import random
from itertools import combinations

from agentseek.console.shared.changes import changes
from agentseek.console.shared.chat import split_state
from agentseek.console.shared.drawing import lay_out
from agentseek.console.shared.markup import tree
from agentseek.console.shared.redaction import redacted
from agentseek.console.shared.restoring import restored
from agentseek.core.db.fields import same_json

KEYS = ("content", "type", "role", "tool_calls", "args", "text", "usage_metadata", "api_key", "id")


def random_json(chance, depth=3):
    kind = chance.randrange(3 if depth else 1)
    items = [random_json(chance, depth - 1) for _ in range(chance.randrange(4) if kind else 0)]
    atom = chance.choice([None, True, 1, 0, "", "text", "{"])
    return [atom, items, {chance.choice(KEYS): item for item in items}][kind]


def test_two_states_have_changes_exactly_if_they_differ():
    chance = random.Random(1)
    for _ in range(2000):
        before, after = random_json(chance, 2), random_json(chance, 2)
        found = list(changes(before, after))
        assert bool(found) != same_json(before, after), (before, after)
        assert all(change.lines for change in found)


def test_removing_one_item_of_a_long_list_is_one_change():
    items = [{"id": number} for number in range(1000)]

    [change] = changes({"x": items}, {"x": items[:400] + items[401:]})

    assert (change.path, change.lines) == ("x[400]", [("removed", '{"id": 400}')])


def test_whatever_a_graph_keeps_in_messages_can_be_shown():
    chance = random.Random(2)
    for _ in range(2000):
        item = random_json(chance)
        [turn], _ = split_state({"messages": [item]})
        assert all(isinstance(x, str) for x in (turn.role, turn.text, turn.data))
        assert all(html for _, html in turn.attachments)
        assert turn.tokens is None
        call = {"id": "1", "name": "tool", "args": item}
        [turn], _ = split_state({"messages": [{"type": "ai", "content": "", "tool_calls": [call]}]})
        assert turn.calls[0].arguments()


def test_an_untouched_edit_gives_back_the_hidden_values():
    chance = random.Random(3)
    for _ in range(2000):
        value = random_json(chance)
        assert same_json(restored(redacted(value), value), value)


def test_a_huge_value_makes_a_small_page_that_still_names_its_keys():
    html = tree({"rows": [[n] * 100 for n in range(5000)], "after": 1})

    assert len(html) < 1_000_000
    assert "more</i>" in html
    assert "after:" in html


def test_no_two_nodes_of_a_drawing_overlap():
    chance = random.Random(4)
    for _ in range(300):
        names = ["__start__", *("n" * chance.randint(1, 50) + str(n) for n in range(7))]
        edges = [
            {"source": chance.choice(names), "target": chance.choice(names)} for _ in range(12)
        ]

        drawing = lay_out({"nodes": [{"id": name} for name in names], "edges": edges})

        assert len(drawing["edges"]) == len(edges)
        assert len(drawing["boxes"]) == len(names)
        assert all(0 <= x.left <= drawing["width"] - x.width for x in drawing["boxes"])
        for one, other in combinations(drawing["boxes"], 2):
            assert one.row != other.row or abs(one.x - other.x) > (one.width + other.width) / 2
