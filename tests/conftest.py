import gc
import os
from contextlib import ExitStack
from uuid import uuid4

import pytest

from tests.support.server import Deployment
from tests.support.services import Postgres, Redis, new_database

# The tests of each of these folders share a deployment. Elsewhere those of a file do.
SHARING = {name: name for name in ("admin", "api", "auth", "gateways", "protocol")} | {
    "values": "api"
}


def pytest_collection_finish():
    # Else each full collection walks every module that the tests import.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that share processes in one pytest worker, so that those start once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            folder = item.path.parent.name
            mode = item.callspec.params.get("mode") if hasattr(item, "callspec") else None
            shared = SHARING[folder] if mode and folder in SHARING else f"{folder}.{item.path.stem}"
            item.add_marker(pytest.mark.xdist_group(f"{shared}.{mode}"))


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


@pytest.fixture(scope="session")
def redis_url():
    """A Redis that tests share. One that wipes or stops Redis starts its own."""
    server = Redis()
    yield server.url
    server.stop()


@pytest.fixture(scope="session", params=["embedded", "cluster"])
def mode(request):
    """Embedded on SQLite, or with workers on Postgres and Redis."""
    return request.param


@pytest.fixture(scope="session")
def services_for(request):
    """For a mode, the variables that give a deployment an empty database and a queue of its own."""

    def variables(mode):
        if mode == "embedded":
            return {}
        return {
            "DATABASE_URL": new_database(request.getfixturevalue("postgres_server")),
            "REDIS_URL": request.getfixturevalue("redis_url"),
            "CELERY_QUEUE": f"test-{uuid4().hex}",
        }

    return variables


@pytest.fixture
def deploy(tmp_path):
    """Makes `Deployment`s that end with the test. A failed test shows their logs."""
    made = []
    with ExitStack() as stack:

        def make(*arguments, **keywords):
            folder = tmp_path / f"project-{len(made)}"
            made.append(stack.enter_context(Deployment(folder, *arguments, **keywords)))
            return made[-1]

        yield make
    for deployment in made:
        print(deployment.logs())
