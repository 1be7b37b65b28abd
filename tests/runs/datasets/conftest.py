import pytest

from tests.runs.datasets.agents import GRAPHS
from tests.support.in_process import InProcess


@pytest.fixture(scope="package")
def server(database, services_for, tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    with InProcess(folder, graphs=GRAPHS, **services_for(database)) as served:
        yield served.start()
