import pytest

from tests.runs.faults.victim import LEASE
from tests.support.services import Postgres, Redis


@pytest.fixture
def cluster(deploy, services_for):
    """Makes a cluster of the fault graphs. No process has started yet."""
    return lambda **variables: deploy(
        "faults", **{"LEASE_SECONDS": LEASE, **services_for("cluster"), **variables}
    )


@pytest.fixture
def own_redis():
    server = Redis()
    yield server
    server.stop()


@pytest.fixture
def own_postgres():
    server = Postgres()
    yield server
    server.remove()
