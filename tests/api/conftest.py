import pytest

from tests.api.support import Gate
from tests.support.server import Deployment

# tests/values imports the fixture, and pytest takes that for a second one.
_running = {}


@pytest.fixture(scope="session")
def server(mode, services_for, tmp_path_factory):
    if mode in _running:
        yield _running[mode]
        return
    folder = tmp_path_factory.mktemp(mode)
    with Deployment(folder, "main", forks=False, **services_for(mode)) as deployment:
        _running[mode] = deployment.start()
        yield deployment
        del _running[mode]


@pytest.fixture(scope="session")
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture(scope="session")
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
