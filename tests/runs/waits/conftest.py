import pytest

from tests.runs.waits import graphs
from tests.runs.waits.support import Waiting
from tests.support.in_process import InProcess


@pytest.fixture(scope="package")
def server(database, services_for, tmp_path_factory):
    folder, services = tmp_path_factory.mktemp("waits"), services_for(database)
    with InProcess(folder, graphs=graphs.GRAPHS, **services) as served:
        yield served.start()


@pytest.fixture
def start(client, http):
    """Runs a graph on a new thread until it pauses."""
    return lambda graph, **given: Waiting(client, http, graph).run(input={"log": []} | given)


@pytest.fixture
def new(client, http):
    return lambda graph: Waiting(client, http, graph)


@pytest.fixture
def gate():
    """Closed. It holds the nodes that pass `gated`."""
    graphs.gate.clear()
    graphs.reached.clear()
    yield graphs.gate
    graphs.gate.set()
