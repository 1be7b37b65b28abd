import pytest

from tests.runs.prompts.support import GRAPHS, going_on
from tests.support.in_process import InProcess


@pytest.fixture(scope="package")
def server(database, services_for, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prompts")
    with InProcess(folder, graphs=GRAPHS, **services_for(database)) as served:
        yield served.start()
        going_on.set()
        assert "could not be" not in served.logs()
