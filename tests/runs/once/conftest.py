import pytest


@pytest.fixture
def start(serve, mode, services_for):
    """Serves one graph, on SQLite or on Postgres, and gives a thread's `wait`."""

    def start(graph, **variables):
        variables |= {name: x for name, x in services_for(mode).items() if name == "DATABASE_URL"}
        client = serve(graphs={"graph": graph}, **variables).client()
        thread = client.threads.create()["thread_id"]

        def wait(**options):
            options = options or {"input": {"paid": []}}
            return client.runs.wait(thread, "graph", **options)

        wait.client, wait.thread = client, thread
        return wait

    return start
