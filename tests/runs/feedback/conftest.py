import pytest

from runs.comparison.groups import count_score
from runs.feedback import giving
from tests.runs.feedback.support import GRAPHS, Person, auth
from tests.support.in_process import InProcess


@pytest.fixture(scope="package")
def server(database, services_for, tmp_path_factory):
    folder, variables = tmp_path_factory.mktemp("feedback"), services_for(database)
    with InProcess(folder, graphs=GRAPHS, auth=auth, **variables) as served:
        yield served.start()


@pytest.fixture
def ann(server):
    return Person(server)


@pytest.fixture
def bob(server):
    return Person(server)


@pytest.fixture
def counted(monkeypatch):
    """The arguments of each call of `count_score`, which is still made."""
    calls = []

    def noting(*arguments):
        count_score(*arguments)
        calls.append(arguments)

    monkeypatch.setattr(giving, "count_score", noting)
    return calls
