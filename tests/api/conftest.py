import pytest

from tests.api.support import Gate
from tests.support.server import Deployment


@pytest.fixture(scope="session")
def server(mode, services_for, tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp(mode), "main", **services_for(mode)) as deployment:
        yield deployment.start()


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
