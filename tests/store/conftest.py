from contextlib import ExitStack
from functools import cache

import psycopg
import pytest

from tests.store.project import ProjectStore
from tests.support.services import as_plain_role, need, new_database


def with_pgvector(server_url):
    url = new_database(server_url)
    with psycopg.connect(url) as connection:
        available = "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"
        if not connection.execute(available).fetchone():
            need("pgvector", "set POSTGRES_BIN to the programs of a Postgres that has it")
    return url


@pytest.fixture(scope="session")
def url_of(request):
    """The tests share one Postgres database of each kind."""
    makers = {"postgres": as_plain_role, "pgvector": with_pgvector}
    return cache(lambda kind: makers[kind](request.getfixturevalue("postgres_server")))


@pytest.fixture
def open_store(url_of, tmp_path):
    """Gives an empty store on "sqlite", "postgres" or "pgvector"."""
    with ExitStack() as stack:

        def open_store(kind, **variables):
            url = "" if kind == "sqlite" else url_of(kind)
            store = stack.enter_context(ProjectStore(tmp_path, url, **variables))
            store.configure()
            store.empty()
            return store

        yield open_store


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, open_store):
    return open_store(request.param)
