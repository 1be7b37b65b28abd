"""Reading `langgraph.json`, env files and specs, in this process: none of it needs Django."""

import json
import os
import sys
from unittest.mock import patch

import pytest

from agentseek import apply_env, load_config
from agentseek.core.db.urls import database_settings
from agentseek.core.errors import ConfigError
from agentseek.core.imports import import_object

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
        (GRAPHS | {"checkpointer": {"path": "./saver.py:make"}}, "checkpointer.path: "),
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
