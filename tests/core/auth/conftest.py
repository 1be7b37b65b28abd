import pytest

from tests.support.in_process import InProcess


@pytest.fixture(scope="package")
def server(database, services_for, tmp_path_factory):
    folder = tmp_path_factory.mktemp("auth")
    with InProcess(folder, "auth", **services_for(database)) as deployment:
        yield deployment.start()
