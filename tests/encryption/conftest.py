import pytest

from tests.encryption.support import database_of
from tests.runs.webhooks.receiver import Receiver


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def database(request, tmp_path):
    """The URL of a new one. It is SQLite, unless the test asks for "postgres"."""
    return database_of(getattr(request, "param", "sqlite"), request, tmp_path)
