import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.gateways.thread_protocol.support import Conversation
from tests.support.browser import EXAMPLE, NOT_SOURCES, chromium
from tests.support.in_process import InProcess
from tests.support.services import need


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


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A copy of the example, with its packages and its page built."""
    if not shutil.which("npm"):
        need("Node", "apt-get install nodejs npm")
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("ui") / "chat", ignore=NOT_SOURCES)
    for command in ("ci --prefer-offline --no-audit --ignore-scripts", "run build"):
        done = subprocess.run(["npm", *command.split()], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with chromium() as launched:
        yield launched
