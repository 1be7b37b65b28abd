import pytest

from tests.faults.victim import LEASE


@pytest.fixture
def cluster(deploy, services_for):
    """Makes a cluster of the fault graphs. No process has started yet."""
    return lambda **variables: deploy(
        "faults", **{"LEASE_SECONDS": LEASE, **services_for("cluster"), **variables}
    )
