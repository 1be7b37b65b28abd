"""Recognising credentials by name, by value and by shape."""

import json
import logging
import os
import traceback
from urllib.parse import quote

import httpx
import pytest
from pydantic import BaseModel, ValidationError

from agentseek.core.secrets import MASK, also_known, cleared, cleared_error, split_credentials

CREDENTIALS = """api_key openai_key OPENAI_API_KEY_2 X-APIKey apikey accesstoken refreshToken pwd
    passphrase dbpassword client_secret secrets Authorization Set-Cookie password_hash access_tokens
    api_key_openai token_github SECRET_KEY_BASE password_db apiKeys aws_access_key_id user_jwt
    cookie_shop"""
SETTINGS = """secretary cookie_flavour page_token nextPageToken pagetoken next_token max_tokens
    tokens token_limit token_budget tokenizer key keys keywords monkey sort_key idempotency_key
    messages_key output_key password_policy token_type author api_key_env authorization_url
    token_counter key_points"""
AWKWARD = """Zq7/x+é "w'\\&=%41Kp9"""


def test_a_name_tells_a_credential_from_a_setting():
    shown, hidden = split_credentials(dict.fromkeys(CREDENTIALS.split() + SETTINGS.split(), "x"))

    assert (list(hidden), list(shown)) == (CREDENTIALS.split(), SETTINGS.split())


def test_tokens_are_credentials_unless_they_are_counts():
    assert split_credentials({"tokens": {"github": "x"}})[0] == {}
    assert split_credentials({"tokens": {"input": 12}, "max_tokens": {"gpt": "all"}})[1] == {}


@pytest.mark.parametrize(
    "spell",
    [
        str,
        repr,
        json.dumps,
        quote,
        lambda x: quote(quote(x, safe="")),
        lambda x: repr(ValueError(json.dumps({"a": x}))),
        lambda x: repr(x.encode()),
        lambda x: repr(httpx.URL("https://a.example", params={"a": x})),
        lambda x: str(httpx.URL(f"https://a.example?a={x}")),
        lambda x: str(httpx.URL("https://a.example", username="a", password=x)),
    ],
)
def test_a_known_value_is_found_however_it_was_escaped(spell):
    with also_known({"password": AWKWARD}):
        assert cleared(spell(AWKWARD)) == spell("PLACE").replace("PLACE", MASK)


@pytest.mark.parametrize("padding", [0, 8, 14, 18])
def test_the_ends_that_pydantic_keeps_of_a_long_value_are_removed(padding):
    class Limits(BaseModel):
        most: int

    key, around = "QWXZ" * 20, "-" * padding
    with pytest.raises(ValidationError) as raised:
        Limits(most=around + key + around)

    with also_known({"api_key": key}):
        assert f"input_value='{around}{MASK}{around}'" in cleared(str(raised.value))


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        ({"Authorization": "Bearer abcdefgh"}, "abcdefgh"),
        ({"cookie": "theme=dark; session=abcdefg1"}, "abcdefg1"),
        ({"servers": [{"headers": {"x-api-key": "abcdefgh\n"}}]}, "abcdefgh"),
        ({"tokens": {"github": "abcdefgh"}}, "abcdefgh"),
        ({"DATABASE_URL": "postgres://ada:abc%40defgh@db/shop"}, "abc@defgh"),
        ({"SENTRY_DSN": "https://abcdefgh@sentry.example/1"}, "abcdefgh"),
    ],
)
def test_a_credential_inside_a_setting_is_known(settings, value):
    with also_known(settings):
        assert cleared({"said": [f"No {value}!"]}) == {"said": [f"No {MASK}!"]}
    assert cleared(value) == value


def test_short_values_settings_and_the_working_folder_are_left(monkeypatch):
    monkeypatch.setenv("PWD", "/srv/project")
    text = "seven77 gpt-4o-mini /srv/project/graph.py and so on... sk-your-api-key-goes-here"

    with also_known({"password": "seven77", "model": "gpt-4o-mini"}):
        assert cleared(text) == text


def test_a_variable_that_is_set_later_is_known(monkeypatch):
    assert cleared("open-sesame") == "open-sesame"
    monkeypatch.setitem(os.environ, "SHOP_TOKEN", "open-sesame")
    assert cleared("open-sesame") == MASK


def test_a_stand_in_prints_what_its_error_prints_with_causes_notes_and_groups():
    key = "open-sesame"
    inner = KeyError(key)
    inner.add_note(f"With {key}")
    error = ValueError("Outer")
    error.__cause__ = ExceptionGroup(f"Of {key}", [inner])
    printed = "".join(traceback.format_exception(error))

    with also_known({"token": key}):
        stand_in = cleared_error(error)

    assert "".join(traceback.format_exception(stand_in)) == printed.replace(key, MASK)
    assert "".join(traceback.format_exception(error)) == printed


def test_a_hosts_handler_gets_our_records_cleared_and_its_own_as_they_are(caplog, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", key := "open-sesame")

    logging.getLogger("agentseek.runs").error("With %r", key, exc_info=ValueError(key))
    logging.getLogger("agentseek.runs").error("With %r", "nothing")
    logging.getLogger("shop").error("With %r", key)

    ours, plain, hosts = caplog.records
    assert ours.getMessage() == f"With '{MASK}'"
    assert key not in repr(vars(ours))
    assert (plain.args, hosts.args) == (("nothing",), (key,))


def test_a_cleared_record_keeps_its_arguments_for_a_formatter_that_reads_them(caplog, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", key := "open-sesame")

    logging.getLogger("agentseek.access").error('%s "%s" %d', "GET", f"/ok?t={key}", 200)

    assert caplog.records[0].args == ("GET", f"/ok?t={MASK}", 200)
