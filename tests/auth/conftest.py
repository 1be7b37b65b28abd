import pytest

from tests.support.server import Deployment


@pytest.fixture(scope="session")
def server(mode, services_for, tmp_path_factory):
    folder = tmp_path_factory.mktemp("auth")
    with Deployment(folder, "auth", LOG_LEVEL="DEBUG", **services_for(mode)) as deployment:
        yield deployment.start()
