from uuid import uuid4

import pytest

from tests.support.in_process import InProcess


@pytest.fixture(scope="package")
def server(database, services_for, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateways")
    with InProcess(folder, "gateways", **services_for(database)) as deployment:
        yield deployment.start()


@pytest.fixture
def user():
    """Someone who owns nothing yet."""
    return {"x-user": uuid4().hex}


@pytest.fixture
def http(server, user):
    with server.http(**user) as client:
        yield client


@pytest.fixture
def stranger(server):
    with server.http(**{"x-user": uuid4().hex}) as client:
        yield client


@pytest.fixture
def gate(tmp_path):
    """The `gated` graph, given this path, runs until the file exists."""
    path = tmp_path / "gate"
    yield path
    path.touch()
