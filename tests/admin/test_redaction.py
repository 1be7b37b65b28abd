"""Putting credentials back into an edit of what the admin showed."""

import pytest

from agentseek.console.redaction import MASK, restored
from agentseek.core.errors import Invalid


def login(host, password=MASK):
    return {"host": host, "password": password}


A, B = login("a", "of a"), login("b", "of b")


@pytest.mark.parametrize(
    ("original", "edited", "expected"),
    [
        ([A, B], [login("b")], [B]),
        ([A, B], [login("b"), login("c", "typed"), login("a")], [B, login("c", "typed"), A]),
        ([A, login("a", "other")], [login("a")] * 2, [A, login("a", "other")]),
        ([A], [login("a") | {"port": 1}], [A | {"port": 1}]),
        ({"note": f"a {MASK}"}, {"note": f"the {MASK}"}, {"note": f"the {MASK}"}),
        (A | {"all": 1}, login("a") | {"all": 2}, A | {"all": 2}),
    ],
)
def test_a_credential_stays_with_its_own_item(original, edited, expected):
    assert restored(edited, original) == expected


@pytest.mark.parametrize(
    ("original", "edited"),
    [
        ([A, B], [login("c")]),
        ([A], [login("a"), login("c")]),
        ([A, login("a", "other")], [login("a")]),
        (A, {"host": "a", "passwd": MASK}),
        (A, {"host": MASK}),
        (A, {"login": login("a")}),
        (A, login("a", f"Bearer {MASK}")),
    ],
)
def test_a_mask_that_cannot_be_placed_is_refused(original, edited):
    with pytest.raises(Invalid, match="unclear which value"):
        restored(edited, original)
