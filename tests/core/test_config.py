"""Reading `langgraph.json`, env files and specs, in this process: none of it needs Django."""

import json
import os
import ssl
import sys
from unittest.mock import patch

import pytest

from agentseek import apply_env, load_config
from agentseek.core.config.file import warnings_about
from agentseek.core.config.imports import import_object
from agentseek.core.config.redis_url import RedisUrl
from agentseek.core.db.urls import database_settings
from agentseek.core.errors import ConfigError

GRAPHS = {"graphs": {"é": "./graph.py:graph"}}
PRETTY = json.dumps(GRAPHS, indent=2, ensure_ascii=False)


@pytest.fixture
def load(tmp_path):
    def write_and_load(content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        (tmp_path / "langgraph.json").write_bytes(content)
        return load_config(tmp_path)

    return write_and_load


@pytest.fixture
def applied(tmp_path, load):
    def apply(content, **process):
        (tmp_path / ".env").write_bytes(content)
        with patch.dict(os.environ, process, clear=True):
            apply_env(load(GRAPHS | {"env": ".env"}), tmp_path)
            return dict(os.environ)

    return apply


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_read_as_editors_save_it(load, encoding):
    assert list(load(PRETTY.replace("\n", "\r\n").encode(encoding)).graphs) == ["é"]


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        (b"", "line 1"),
        (b'{\n"graphs": {},\n}', "line 3"),
        (b'{\n// a comment\n"graphs": {}}', "line 2"),
        (PRETTY.encode("cp1252"), "line 3"),
        ([], '"graphs"'),
        ({}, "graphs: Field required"),
        ({"graphs": {}}, "graphs: "),
        ({"graphs": {"g": 5}}, "graphs.g: "),
        ({"graphs": {"g" * 256: "./g.py:g"}}, "255"),
        ({"graphs": {"": "./g.py:g"}}, "graphs"),
        (GRAPHS | {"env": [".env"]}, "env: "),
        (GRAPHS | {"auth": {"paht": "./auth.py:auth"}}, "auth.path: "),
        (GRAPHS | {"auth": {"path": None}}, "auth.path: "),
        (GRAPHS | {"dependencies": "."}, "dependencies: "),
        (GRAPHS | {"http": {"mount_prefix": "api"}}, "http.mount_prefix: "),
        (GRAPHS | {"http": {"cors": {"allow_origin_regex": "("}}}, "cors.allow_origin_regex: "),
        (
            GRAPHS | {"checkpointer": {"path": "./saver.py:make"}},
            '{"ignore": ["checkpointer.path"]}',
        ),
        (GRAPHS | {"agentseek": {"ignroe": []}}, "agentseek.ignroe: "),
        (GRAPHS | {"agentseek": {"ignore": ["auth"]}}, "'auth' cannot be ignored"),
        (GRAPHS | {"agentseek": {"licensed_variables": "no"}}, "agentseek.licensed_variables: "),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_config_is_refused_with_its_file_and_its_place(load, content, saying):
    with pytest.raises(ConfigError, match=r"langgraph\.json: ") as caught:
        load(content)

    assert saying in str(caught.value)


@pytest.mark.parametrize(
    ("spec", "saying"),
    [
        ("./graph.py", "is not ./file.py:name"),
        ("./missing.py:graph", "there is no file"),
        ("./agent.ts:graph", "is JavaScript"),
        ("not_installed.graph:graph", "No module named 'not_installed'"),
        ("./exits.py:graph", "SystemExit: no key"),
    ],
)
def test_a_bad_spec_is_refused_with_its_key_and_its_cause(load, tmp_path, spec, saying):
    (tmp_path / "exits.py").write_text("raise SystemExit('no key')")

    with patch.object(sys, "path", [*sys.path]), pytest.raises(ConfigError) as caught:
        import_object(load(GRAPHS), "graphs.g", spec)

    assert "langgraph.json: graphs.g: " in str(caught.value)
    assert saying in str(caught.value)


def test_null_means_the_default(load):
    assert load(GRAPHS | {"env": None, "http": {"cors": None}, "store": None}) == load(GRAPHS)


def test_an_env_file_is_read_as_editors_save_it(applied):
    lines = [
        "\ufeffexport A=1",
        "# note",
        "",
        'B = "two words" # note',
        "C='é#'",
        'D="x\\ny"',
        "E=",
    ]

    found = applied("\r\n".join(lines).encode())

    assert found == {"A": "1", "B": "two words", "C": "é#", "D": "x\ny", "E": ""}


def test_the_process_wins_unless_its_value_is_blank(applied):
    found = applied(b"PORT=1\nHOST=file\nURL=${HOST}/x\nREDIS_URL=' '", PORT=" ", HOST="process")

    assert found == {"PORT": "1", "HOST": "process", "URL": "process/x"}


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (b'A=1\n\nB="open\n', 3),
        (b"A=1\r\nB: 2\r\n", 2),
        ("A=1\nB=é".encode("cp1252"), 2),
        ("A=1".encode("utf-16"), 1),
    ],
)
def test_a_bad_env_file_is_refused_with_its_line(applied, content, line):
    with pytest.raises(ConfigError, match=rf"\.env: line {line}: "):
        applied(content)


def test_a_database_url_may_name_a_driver_and_options():
    found = database_settings("postgresql+asyncpg://u:p%40@127.0.0.1:5442/db?sslmode=require")

    assert (found["PASSWORD"], found["PORT"], found["NAME"]) == ("p@", 5442, "db")
    assert found["OPTIONS"]["sslmode"] == "require"


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "mysql://u:hunter2@127.0.0.1/db",
        "postgres://u:hunter2@127.0.0.1:x/db",
        "sqlite://",
    ],
)
def test_a_bad_database_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigError, match="expected postgresql://") as caught:
        database_settings(url)

    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("way", ["key", "process", "env file"])
def test_keys_that_cannot_be_obeyed_can_be_ignored(load, tmp_path, monkeypatch, way):
    keys = ["checkpointer.path", "store.path"]
    own = {"checkpointer": {"path": "./a.py:a", "backend": "mongo"}, "store": {"path": "./a.py:b"}}
    if way == "key":
        own["agentseek"] = {"ignore": keys}
    elif way == "process":
        monkeypatch.setenv("AGENTSEEK_IGNORE", ", ".join(keys))
    else:
        (tmp_path / ".env").write_text(f"AGENTSEEK_IGNORE={','.join(keys)}")

    [warning] = warnings_about(load(GRAPHS | own | {"env": ".env"}))

    assert "checkpointer.backend is ignored. Checkpoints are kept in AgentSeek's" in warning


@pytest.mark.parametrize(
    ("query", "mode"), [("require", "require"), ("true", "require"), ("verify-full", "verify-full")]
)
def test_asyncpgs_ssl_option_is_understood(query, mode):
    url = f"postgresql+asyncpg://127.0.0.1/db?ssl={query}&prepared_statement_cache_size=0"

    options = database_settings(url)["OPTIONS"]

    assert options["sslmode"] == mode
    assert options.keys().isdisjoint({"ssl", "prepared_statement_cache_size"})


@pytest.mark.parametrize(
    ("url", "broker", "check"),
    [
        ("redis://localhost", "redis://localhost:6379/0", None),
        ("redis://[::1]:1?db=2&password=a%2Fb", "redis://:a%2Fb@[::1]:1/2", None),
        ("rediss://u:p%40@localhost/1", "redis://u:p%40@localhost:6379/1", ssl.CERT_REQUIRED),
        ("rediss://localhost?ssl_cert_reqs=CERT_NONE", "redis://localhost:6379/0", ssl.CERT_NONE),
        ("rediss://localhost?ssl_cert_reqs=none", "redis://localhost:6379/0", ssl.CERT_NONE),
    ],
)
def test_celery_and_channels_read_a_redis_url_alike(url, broker, check):
    found = RedisUrl.parse(url)

    assert found.broker_url() == broker
    assert found.broker_tls().get("ssl_cert_reqs") == found.options.get("ssl_cert_reqs") == check


@pytest.mark.parametrize("end", ["/x", ":x", "?colour=red", "?ssl_ca_certs=ca.pem"])
def test_a_bad_redis_url_is_refused_without_its_password(end):
    with pytest.raises(ValueError, match=r"expected redis://|no such option") as caught:
        RedisUrl.parse(f"redis://:hunter2@localhost{end}")

    assert "hunter2" not in str(caught.value)
