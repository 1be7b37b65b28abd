"""Requests made from our OpenAPI document, valid and not, never get a 5xx."""

import os

import pytest
import requests
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.core.values.support import SEEDED
from tests.support.api import finish
from tests.support.in_process import InProcess

EXAMPLES = int(os.environ.get("AGENTSEEK_TEST_EXAMPLES", "6"))


def known_ids(client):
    """Random ids would seldom get past a 404."""
    thread = client.threads.create()["thread_id"]
    assistant = client.assistants.create("steps")["assistant_id"]
    return {"thread_id": thread, "assistant_id": assistant, "run_id": finish(client, thread)}


def aim(case, ids):
    case.path_parameters |= {name: ids[name] for name in ids.keys() & case.path_parameters}
    for body in case.body if isinstance(case.body, list) else [case.body]:
        if isinstance(body, dict):
            targets = {"graph_id": "steps", "assistant_id": "steps"}
            if case.path == "/assistants":
                del targets["assistant_id"]
            body |= {name: targets[name] for name in targets.keys() & body}


@pytest.mark.slow
def test_no_request_gets_a_server_error(database, services_for, tmp_path):
    # The project has webhooks off, so no URL that is made up here is ever called.
    with (
        InProcess(tmp_path, "main", **services_for(database)) as server,
        requests.Session() as session,
    ):
        client, statuses = server.start().client(), []
        session.trust_env = False
        schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
        operations = [result.ok() for result in schema.get_all_operations()]
        ids = known_ids(client)
        for operation in sorted(operations, key=lambda operation: operation.method == "delete"):
            cases = st.one_of([operation.as_strategy(generation_mode=x) for x in GenerationMode])

            @settings(SEEDED, max_examples=EXAMPLES, phases=[Phase.generate])
            @given(cases, st.booleans())
            def send(case, keeps_its_ids):
                if not keeps_its_ids:
                    aim(case, ids)
                request = case.as_transport_kwargs(base_url=server.url)
                # Only the status is read, since some streams never end.
                options = {"stream": True, "allow_redirects": False, "timeout": 60}
                with session.request(**request, **options) as response:
                    assert response.status_code < 500, f"{request}\n{server.logs()[-3000:]}"
                    statuses.append(response.status_code)

            send()

    assert len(operations) >= 60
    assert statuses.count(200) > len(operations)
    assert "Exception inside application" not in server.logs()
