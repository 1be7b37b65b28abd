import re
from importlib.metadata import version
from urllib.parse import urljoin

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import EMPTY
from tests.support.services import eventually


def test_ok_reports_the_database_unless_told_not_to(http):
    assert http.get("/ok").json() == {"ok": True, "services": {"database": True}}
    assert http.get("/").json() == http.get("/ok").json()
    assert http.get("/ok?check_db=0").json() == {"ok": True, "services": {}}


def test_a_probe_may_use_head(http):
    assert [http.head(path).status_code for path in ("/ok", "/", "/ok")] == [200] * 3


def test_too_many_query_parameters_are_the_clients_fault(http):
    response = http.get("/ok", params={f"p{number}": "" for number in range(1100)})

    assert (response.status_code, "parameters" in response.json()["detail"]) == (400, True)


def test_info_names_the_versions_and_what_is_offered(http):
    info = http.get("/info").json()

    assert info["langgraph_py_version"] == version("langgraph")
    assert info["flags"].items() >= {"assistants": True, "langsmith": False}.items()


def test_metrics_follow_the_queue_and_the_streams(client, http, thread, gate):
    def figures():
        families = text_string_to_metric_families(http.get("/metrics").text)
        return {
            (sample.name.removeprefix("agentseek_"), *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    eventually(lambda: [figures()["runs", x] for x in ("pending", "running")], [0, 0])
    run = gate.hold(client, thread)
    client.runs.create(thread, "steps", input=EMPTY)

    with http.stream("GET", f"/threads/{thread}/runs/{run}/stream"):
        eventually(lambda: figures()["open_streams",], 1)
        seen = figures()

    assert seen["runs", "running"] == seen["runs", "pending"] == seen["queue_depth",] == 1
    assert seen["queue_age_seconds",] > 0
    assert seen["live_workers",] >= 1


def test_the_docs_load_everything_from_this_server(server, http):
    page = http.get("/docs")
    links = re.findall(r'(?:src|href)="([^"]+)"', page.text)

    assert page.status_code == 200
    assert any(link.endswith(".js") for link in links)
    for link in (urljoin(str(page.url), link) for link in links):
        assert link.startswith(f"{server.url}/")
        assert http.get(link).status_code == 200


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("GET", "/nothing", 404), ("PUT", "/threads", 405), ("GET", "/threads/not-a-uuid", 422)],
)
def test_a_wrong_address_gets_a_json_message(http, method, path, status):
    response = http.request(method, path)

    assert response.status_code == status
    assert isinstance(response.json()["detail"], str)
