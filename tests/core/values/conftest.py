import pytest

from tests.support.in_process import InProcess


@pytest.fixture(scope="package")
def server(mode, services_for, tmp_path_factory):
    """In a cluster these values also pass through Redis."""
    with InProcess(tmp_path_factory.mktemp(mode), "main", **services_for(mode)) as deployment:
        yield deployment.start()
