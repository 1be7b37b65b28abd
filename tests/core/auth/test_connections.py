from concurrent.futures import ThreadPoolExecutor

import pytest

BORROWING = {
    "graphs": {"made": "./borrowing.py:factory"},
    "auth": {"path": "./borrowing.py:auth"},
    "http": {"app": "./borrowing.py:app"},
}


@pytest.mark.slow
def test_a_burst_of_requests_opens_few_connections_and_leaves_none_open(serve):
    project = serve("auth", BORROWING)
    [assistant] = project.client().assistants.search()
    path = f"/assistants/{assistant['assistant_id']}/graph"

    with project.http() as http, ThreadPoolExecutor(40) as clients:
        assert {answer.status_code for answer in clients.map(http.get, [path] * 40)} == {200}
        connections = http.get("/connections").json()

    assert 1 < connections["used"] <= 8 + 4
    assert connections["open"] == 0
