"""Hiding credentials, and putting them back into an edit of what the admin showed."""

import json

import pytest

from agentseek.console.approvals.questions import Question
from agentseek.console.shared.changes import channel_changes
from agentseek.console.shared.chat import split_state
from agentseek.console.shared.redaction import MASK, redacted
from agentseek.console.shared.restoring import restored
from agentseek.core.errors import Invalid


def login(host, password=MASK):
    return {"host": host, "password": password}


def call(token, host):
    return f"curl -H 'Authorization: Bearer {token}' https://{host}/"


A, B = login("a", "of a"), login("b", "of b")
TWO_CALLS = f"{call('of-a', 'a.example')} && {call('of-b', 'b.example')}"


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
        (A, login("a", f"Bearer {MASK}"), login("a", "Bearer of a")),
        (call("of-a", "a.example"), call(MASK, "c.example"), call("of-a", "c.example")),
        (TWO_CALLS, call(MASK, "b.example"), call("of-b", "b.example")),
        (
            TWO_CALLS,
            f"{call(MASK, 'c.example')} && {call(MASK, 'd.example')}",
            f"{call('of-a', 'c.example')} && {call('of-b', 'd.example')}",
        ),
        (
            "run --token one --password two",
            f"run --password {MASK} --fast --token {MASK}",
            "run --password two --fast --token one",
        ),
        (f"echo {MASK}; pwd=one", f"echo {MASK}; pwd={MASK} ls", f"echo {MASK}; pwd=one ls"),
        ('{"n": 1, "pwd": 47}', f'{{"n": 2, "pwd": "{MASK}"}}', '{"n": 2, "pwd": 47}'),
        (["ls", "go --token one"], ["ls", f"go -v --token {MASK}"], ["ls", "go -v --token one"]),
        (
            ["--token", "one", "--password", "two"],
            ["--password", MASK, "-v", "--token", MASK],
            ["--password", "two", "-v", "--token", "one"],
        ),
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
        ("plain", f"plain {MASK}"),
        (TWO_CALLS, call(MASK, "c.example")),
        (["--token", "of a", "--password", "of b"], ["--secret", MASK, "--password", MASK]),
    ],
)
def test_a_mask_that_cannot_be_placed_is_refused(original, edited):
    with pytest.raises(Invalid, match="unclear which value"):
        restored(edited, original)


def test_an_edit_that_would_uncover_a_credential_is_refused():
    with pytest.raises(Invalid, match="would be shown"):
        restored(f"echo {MASK}", "deploy --token 4711")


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
        "curl -H 'Authorization: Bearer x4711' kept",
        'curl -H "Cookie: a=1; session=4711" kept',
        "curl -u ada:x4711 kept",
        "Authorization: Basic 4711\nAccept: kept",
        "user: kept\npassword: two words 4711",
        "Signed in with password: 4711 as kept",
        'API_KEY = "4711"  # kept',
        'api_key: str = "4711"  # kept',
        'os.environ["OPENAI_API_KEY"] = "4711"  # kept',
        "export DB_PASSWORD=a&b)4711\nkept",
        "https://kept/maps?key=4711",
        "git clone https://4711@kept/repo",
        "deploy --token 4711 kept",
        "deploy --api-key=4711 kept",
        ["deploy", "--token", "4711", "kept"],
        {"tokens": {"github": "4711"}, "max_tokens": "kept"},
        "tokens: {github: x4711} kept",
        "tokens:\n  github: x4711\nkept: 1",
        {"api_key_openai": "4711"},
        {"role": "tool", "content": "password: 4711"},
        {"role": "assistant", "content": "kept", "tool_calls": [{"args": {"text": "pwd=4711"}}]},
        {"role": "user", "content": [{"type": "tool_result", "content": "password: 4711"}]},
        {"role": "user", "content": f"kept ghp_{'4711' * 9}"},
        {"messages": [["tool", "password: 4711"], ["user", "kept"]]},
    ],
)
def test_a_credential_is_hidden_in_any_form_and_the_rest_is_kept(value):
    shown = json.dumps(redacted(value))

    assert "4711" not in shown
    assert MASK in shown
    assert ("kept" in shown) == ("kept" in json.dumps(value))


@pytest.mark.parametrize(
    "value",
    [
        *('{ "a":1 }', "http://host:80/a@b", "ssh://git@host/repo", "sorted(rows, key=len)"),
        *(["password", "email"], {"password": None, "token": False}),
        *({"tokens": {"input": 12}}, "tokens: {input: 12}", {"tokens": ["the", "cat"]}),
        'Client(api_key=os.environ["KEY"], token=get_token(), password=$PASSWORD)',
        "NoCredentialsError: Unable to locate credentials",
        "if password == other:\n    raise",
    ],
)
def test_what_holds_no_credential_is_left_as_it_is(value):
    assert redacted(value) == value


SAID = 'Write password: hunter2, API_KEY = "sk-your-api-key-goes-here" or db://user:pass@host'


@pytest.mark.parametrize(
    "message",
    [
        SAID,
        ["user", SAID],
        {"type": "ai", "content": SAID, "additional_kwargs": {"reasoning_content": SAID}},
        {"role": "assistant", "content": [{"type": "text", "text": SAID}]},
        {"role": "model", "parts": [{"text": SAID}]},
    ],
)
def test_what_a_user_or_a_model_said_is_shown_as_written(message):
    state = {"messages": [message]}
    [turn], _ = split_state(state)
    [change] = channel_changes("messages", [], [message])

    assert redacted(state) == state
    assert turn.text == SAID
    assert SAID in turn.line
    assert "hunter2" in change.lines[0][1]


def test_a_known_value_is_hidden_even_in_what_was_said(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "open-sesame")

    [turn], _ = split_state({"messages": [["user", "Say open-sesame."]]})

    assert turn.text == f"Say {MASK}."


def test_a_project_adds_and_exempts_names(serve):
    own = {"hidden_names": ["card_number"], "shown_names": ["design_token"]}
    client = serve("admin", {"agentseek": own}).client()
    context = {"card_number": "4711", "design_token": "teal"}

    shown = redacted({"oldCardNumber": 1, "the-design-token": 2, "token": 3})
    run = client.runs.create(None, "tally", input={}, context=context, after_seconds=3600)

    assert list(shown.values()) == [MASK, 2, MASK]
    assert run["kwargs"]["context"] == {"design_token": "teal"}


def test_an_answer_that_repeats_its_question_gets_the_real_values():
    question = Question("id", {"command": "go --token one"}, None)
    form = {"answer": json.dumps({"command": f"go -v --token {MASK}"})}

    assert question.answer(form, None) == ({"command": "go -v --token one"}, "JSON")


@pytest.mark.parametrize(
    "command",
    [
        'deploy --token "$(rm -rf /data)"',
        "TOKEN=4711`rm -rf /data`",
        "TOKEN=4711&&rm -rf /data",
        "echo hi\npassword: 4711; rm -rf /data",
        "cat > f <<EOF\nsecret: [\nEOF\nrm -rf /data",
        "secret: [\nrm -rf /data\n]",
        "password:\n  rm -rf /data",
        """echo 'token="'; rm -rf /data; echo '"'""",
        "token = shell.run(command='rm -rf /data')",
    ],
)
def test_no_mask_hides_a_command_from_an_approver(command):
    shown = redacted({"command": command})["command"]

    assert ("rm -rf /data" in shown, "4711" in shown) == (True, False)


def test_the_start_that_all_of_a_providers_keys_share_is_no_secret(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-api03-Q7x9LmN2pR4tV6wY8zA1b")
    reply = {"role": "assistant", "content": "Keys look like sk-ant-... or sk-ant-api03-..."}

    assert redacted(reply) == reply
    assert redacted("Got sk-ant-api03-Q7...") == f"Got {MASK}"
