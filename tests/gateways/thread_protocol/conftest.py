import pytest

from tests.gateways.thread_protocol.support import Conversation
from tests.support.in_process import InProcess


@pytest.fixture(scope="package")
def served(mode, services_for, tmp_path_factory):
    """Every test here has threads of its own, so they can all share it."""
    folder = tmp_path_factory.mktemp("protocol")
    with InProcess(folder, "protocol", **services_for(mode)) as deployment:
        yield deployment.start()


@pytest.fixture
def thread(served):
    conversation = Conversation(served)
    yield conversation
    conversation.http.close()
