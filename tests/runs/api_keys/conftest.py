import pytest

from tests.runs.api_keys.support import project
from tests.support.in_process import InProcess


@pytest.fixture(scope="module")
def server(database, services_for, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    with InProcess(folder, **project(), **services_for(database)) as served:
        yield served.start()
