import gc
import os
from contextlib import ExitStack
from itertools import count
from uuid import uuid4

import pytest

from tests.support.api import Gate
from tests.support.in_process import InProcess, set_up_django
from tests.support.server import Deployment
from tests.support.services import Postgres, Redis, new_database

pytest_plugins = ["tests.support.kinds"]

# Before pytest loads the other conftest.py files, which import models.
set_up_django()


def pytest_configure(config):
    # Also without pytest-xdist, which declares it.
    config.addinivalue_line("markers", "xdist_group: these tests run in one pytest worker")


def pytest_collection_finish():
    # Else each full collection walks every module that the tests import.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that share a server in one pytest worker, so that it starts once."""
    for item in items:
        if not item.get_closest_marker("xdist_group") and not _stands_alone(item):
            item.add_marker(pytest.mark.xdist_group(_group_of(item)))
    # The longest go first, so that no pytest worker is left with one of them at the end.
    items.sort(key=lambda item: not (item.get_closest_marker("slow") and _stands_alone(item)))


def _scopes_of(item):
    return {found[-1].scope for found in item._fixtureinfo.name2fixturedefs.values()}


def _stands_alone(item):
    """It starts processes of its own, so whichever pytest worker is free may take it."""
    return "deploy" in item.fixturenames and not _scopes_of(item) & {"module", "package"}


def _group_of(item):
    """The folder or the file whose fixtures it shares, and the services that they run on."""
    is_shared = "package" in _scopes_of(item)
    place = item.path.parent.name if is_shared else f"{item.path.parent.name}.{item.path.stem}"
    given = item.callspec.params if hasattr(item, "callspec") else {}
    return f"{place}.{given.get('mode') or given.get('database')}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """pytest-xdist crashes on a report whose captured log holds half a surrogate pair."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report


@pytest.fixture(scope="session")
def postgres_server():
    """The URL of a Postgres server, without a database name."""
    if url := os.environ.get("AGENTSEEK_TEST_POSTGRES"):
        yield url
        return
    server = Postgres("--fsync=off")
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


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def database(request):
    """Embedded on each database. It costs less than `mode`, for what Celery and Redis never see."""
    return request.param


@pytest.fixture(scope="session")
def services_for(request):
    """For a `mode` or a `database`, the variables that name an empty database and a new queue."""

    def variables(kind):
        if kind in ("embedded", "sqlite"):
            return {}
        found = {"DATABASE_URL": new_database(request.getfixturevalue("postgres_server"))}
        if kind == "cluster":
            found["REDIS_URL"] = request.getfixturevalue("redis_url")
            found["CELERY_QUEUE"] = f"test-{uuid4().hex}"
        return found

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


@pytest.fixture
def serve(tmp_path):
    """Serves a project in this process until the test ends. It takes what `InProcess` takes."""
    folders = (tmp_path / f"served-{number}" for number in count())
    with ExitStack() as stack:
        yield lambda *arguments, **keywords: stack.enter_context(
            InProcess(next(folders), *arguments, **keywords)
        ).start()


@pytest.fixture(scope="module")
def server(database, services_for, tmp_path_factory):
    """The project tests/projects/main. A folder or a file may put another in its place."""
    with InProcess(tmp_path_factory.mktemp("main"), "main", **services_for(database)) as served:
        yield served.start()


@pytest.fixture(scope="module")
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture(scope="module")
def http(server):
    with server.http() as http:
        yield http


@pytest.fixture
def thread(client):
    return client.threads.create()["thread_id"]


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()
