from pathlib import Path

import pytest

from agentseek import DjangoSaver
from tests.support.services import new_database


@pytest.fixture(params=["sqlite", "postgres"])
def source(request, tmp_path):
    """What `from_conn_string` takes, for a new database."""
    if request.param == "postgres":
        return new_database(request.getfixturevalue("postgres_server"))
    return ":memory:" if request.param == "memory" else str(tmp_path / "saver.sqlite3")


@pytest.fixture
def saver(source):
    with DjangoSaver.from_conn_string(source) as opened:
        yield opened


@pytest.fixture
def serving(deploy):
    """Makes a deployment of the graphs in served.py, with these environment variables."""
    config = {"graphs": {name: f"./graphs.py:{name}" for name in ("chat", "refunds")}}
    files = {"graphs.py": Path(__file__).with_name("served.py").read_text()}
    return lambda **variables: deploy(config=config, files=files, **variables)
