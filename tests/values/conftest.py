from tests.api.conftest import client, http, server, thread

__all__ = ["client", "http", "server", "thread"]
