import pytest

from tests.admin.support import Site
from tests.support.server import Deployment


@pytest.fixture(scope="package")
def site(mode, services_for, tmp_path_factory):
    folder, auth = tmp_path_factory.mktemp("admin"), {"auth": {"path": "./access.py:auth"}}
    with Deployment(folder, "admin", auth, **services_for(mode)) as deployment:
        yield Site(deployment.start())
        assert "Internal Server Error" not in deployment.logs(), deployment.logs()
