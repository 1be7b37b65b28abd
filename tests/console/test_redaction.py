"""Hiding credentials, and putting them back into an edit of what the admin showed."""

import json

import pytest

from agentseek.console.redaction import MASK, redacted, restored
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
        ({"url": "db://a:b@c", "n": 1}, {"url": f"db://a:{MASK}@c"}, {"url": "db://a:b@c"}),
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


HIDDEN = """api_key openai_key OPENAI_API_KEY_2 X-APIKey apikey accesstoken refreshToken pwd
    passphrase dbpassword client_secret secrets Authorization Set-Cookie
    password_hash access_tokens"""
SHOWN = """secretary cookie_flavour page_token nextPageToken pagetoken next_token max_tokens tokens
    key monkey sort_key idempotency_key password_policy token_type author"""


def test_a_name_is_judged_by_its_last_words():
    shown = redacted(dict.fromkeys(HIDDEN.split() + SHOWN.split(), "x"))

    assert [name for name in shown if shown[name] == MASK] == HIDDEN.split()


@pytest.mark.parametrize(
    "value",
    [
        {"password": 4711},
        {"arguments": '{"host": "kept", "api_key": "4711"}'},
        json.dumps({"kept": json.dumps([{"name": "pwd", "value": 4711}])}),
        'Sent {"kept": 1, "token": "a \\" 4711',
        'Sent "{\\"kept\\": 1, \\"token\\": \\"4711\\"}"',
        "ValueError({'secrets': {'a': ['4711'], 'b': 4711}, 'kept': 1})",
        {"database_url": "postgres://ada:47@4711@kept/db"},
        "GET https://kept/?api_key=4711&page=2",
        [("Accept", "kept"), ("Authorization", "Bearer 4711")],
        [{"name": "OPENAI_KEY", "value": "4711"}, {"name": "colour", "value": "kept"}],
        {"type": "tool_call_chunk", "name": None, "args": '4711"}'},
        {"function": {"name": None, "arguments": "4711"}},
    ],
)
def test_a_credential_is_hidden_in_any_form_and_the_rest_is_kept(value):
    shown = json.dumps(redacted(value))

    assert "4711" not in shown
    assert MASK in shown
    assert ("kept" in shown) == ("kept" in json.dumps(value))


@pytest.mark.parametrize(
    "value",
    ['{ "a":1 }', "http://host:80/a@b", ["password", "email"], {"password": None, "token": False}],
)
def test_what_holds_no_credential_is_left_as_it_is(value):
    assert redacted(value) == value


def test_a_project_adds_and_exempts_names(serve):
    own = {"hidden_names": ["card_number"], "shown_names": ["design_token"]}
    serve("admin", {"agentseek": own})

    shown = redacted({"oldCardNumber": 1, "the-design-token": 2, "token": 3})

    assert list(shown.values()) == [MASK, 2, MASK]
