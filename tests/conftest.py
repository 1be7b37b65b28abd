import os

import pytest

from tests.support.services import Postgres, new_database


@pytest.fixture(scope="session")
def postgres_server():
    """The URL of a Postgres server, without a database name."""
    if url := os.environ.get("AGENTSEEK_TEST_POSTGRES"):
        yield url
        return
    server = Postgres()
    yield server.url
    server.remove()


@pytest.fixture
def postgres_url(postgres_server):
    return new_database(postgres_server)
