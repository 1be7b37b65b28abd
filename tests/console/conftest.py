import pytest

from tests.console.support import served_site


@pytest.fixture(scope="package")
def site(database, services_for, tmp_path_factory):
    yield from served_site(tmp_path_factory.mktemp("admin"), **services_for(database))
