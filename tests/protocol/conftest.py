import pytest

from tests.protocol.support import Conversation
from tests.support.server import Deployment


@pytest.fixture(scope="session")
def served(mode, services_for, tmp_path_factory):
    """Every test here has threads of its own, so they can all share it."""
    folder = tmp_path_factory.mktemp("protocol")
    with Deployment(folder, "protocol", **services_for(mode)) as deployment:
        yield deployment.start()


@pytest.fixture
def thread(served):
    conversation = Conversation(served)
    yield conversation
    conversation.http.close()
