"""What `authenticate` gets and may return, and which handler then decides."""

import json
from uuid import uuid4

import pytest

from tests.core.auth.support import bearer, new_user

STUDIO = {"x-auth-scheme": "langsmith"}


def whoami(server, headers):
    return server.client(**headers).runs.wait(None, "whoami", input={})["answer"]


def test_authenticate_gets_each_parameter_by_name(server):
    thread_id, body = str(uuid4()), {"metadata": {"a": 1}}
    path, http = f"/threads/{thread_id}", server.http(**bearer("echo"), **{"x-probe": "here"})
    answer = http.patch(path, params={"q": "1"}, json=body)
    assert answer.status_code == 418
    assert json.loads(answer.json()["detail"]) == {
        "request": [path, body],
        "path": path,
        "method": "PATCH",
        "path_params": {"thread_id": thread_id},
        "query_params": {"q": "1"},
        "headers": "here",
        "authorization": "Bearer echo:x",
        "body": body,
    }


@pytest.mark.parametrize(
    ("headers", "status", "detail"),
    [
        ({}, 401, "No token."),
        (STUDIO, 401, "No token."),
        (bearer("malformed"), 400, "That is no token."),
        (bearer("crash"), 401, "Authentication failed."),
        (bearer("nothing"), 401, "Authentication failed."),
        (bearer("guest"), 401, "Authentication failed."),
    ],
    ids=["no token", "Studio outside dev", "ValueError", "any other error", "None", "a guest"],
)
def test_a_refusal_has_the_handlers_status_and_words(server, headers, status, detail):
    answer = server.http(**headers).post("/threads")
    assert (answer.status_code, answer.json()) == (status, {"detail": detail})
    assert ("www-authenticate" in answer.headers) == (detail == "No token.")


@pytest.mark.parametrize(
    ("name", "org", "permissions"),
    [("text", None, []), ("object", ["acme"] * 3, []), ("mapping", ["acme"] * 3, ["chat"])],
)
def test_each_form_of_user_reaches_the_graph(server, name, org, permissions):
    seen = whoami(server, bearer(name))
    assert (seen["ids"], seen["server_info"]) == ([name, name], name)
    assert (seen["org"], seen["permissions"]) == (org, permissions)


def test_a_client_cannot_tell_the_graph_that_it_is_someone_else(server):
    claims = dict.fromkeys(("user_id", "langgraph_auth_user", "langgraph_auth_user_id"), "root")
    claims["langgraph_auth_permissions"] = ["root"]
    client = server.client(**bearer("ann"))
    for given in ({"config": {"configurable": claims}}, {"context": claims}):
        seen = client.runs.wait(None, "whoami", input={}, **given)["answer"]
        assert (seen["ids"], seen["permissions"]) == (["ann", "ann"], ["chat"])


@pytest.mark.parametrize(
    ("method", "path", "asked"),
    [
        ("POST", "/runs", "create_run for threads.create_run"),
        ("POST", "/threads", "threads for threads.create"),
        ("DELETE", "/threads/{id}", "threads for threads.delete"),
        ("GET", "/threads/{id}/runs/{id}", "threads for threads.read"),
        ("POST", "/threads/{id}/runs/{id}/cancel", "threads for threads.update"),
        ("DELETE", "/threads/{id}/runs/{id}", "threads for threads.delete"),
        ("POST", "/threads/{id}/state", "threads for threads.update"),
        ("DELETE", "/assistants/{id}", "any delete for assistants.delete"),
        ("POST", "/assistants/count", "anything for assistants.search"),
        ("POST", "/runs/crons/search", "anything for crons.search"),
        ("POST", "/store/namespaces", "anything for store.list_namespaces"),
    ],
)
def test_the_most_specific_handler_alone_decides(server, method, path, asked):
    http = server.http(**bearer("which"))
    answer = http.request(method, path.format(id=uuid4()), json={"assistant_id": "asks"})
    assert answer.json() == {"detail": asked}


def test_each_form_of_filter_selects_its_rows(server):
    name, client = new_user(server)
    rows = {"a": {"n": 1, "tags": ["x", "y"]}, "b": {"n": "1", "tags": ["x"]}, "c": {"n": True}}
    for label, metadata in rows.items():
        client.threads.create(metadata=metadata | {"label": label})

    def selected(wanted):
        filtered = server.client(
            **bearer(name), **{"x-filter": json.dumps(wanted | {"owner": name})}
        )
        return "".join(sorted(x["metadata"]["label"] for x in filtered.threads.search()))

    assert selected({}) == "abc"
    assert selected({"n": 1}) == "a"
    assert selected({"n": {"$eq": "1"}}) == "b"
    assert selected({"tags": ["x"]}) == "b"
    assert selected({"tags": {"$contains": "x"}}) == "ab"
    assert selected({"tags": {"$contains": ["x", "y"]}}) == "a"
    assert selected({"tags": {"$contains": "x"}, "n": "1"}) == "b"
    assert selected({"$or": [{"n": True}, {"tags": {"$contains": "y"}}]}) == "ac"
    assert selected({"$or": []}) == selected({"absent": None}) == ""
    unknown = server.http(**bearer(name), **{"x-filter": '{"n": {"$gt": 0}}'})
    assert unknown.post("/threads/search").status_code == 500


def test_the_cache_keeps_a_few_users_by_the_named_header_and_never_a_refusal(server):
    def call_of(session):
        return whoami(server, bearer("ann") | ({"x-session": session} if session else {}))["call"]

    one, two, three = (str(uuid4()) for _ in range(3))
    assert server.http(**{"x-session": one}).post("/threads").status_code == 401
    first = call_of(one)
    assert call_of(one) == first
    assert len({first, call_of(None), call_of(None), call_of(two), call_of(three)}) == 5
    assert call_of(one) != first


def test_the_api_document_declares_the_projects_security(server):
    document = server.http().get("/openapi.json").json()
    assert document["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"
    assert document["security"] == [{"bearer": []}]
    assert document["paths"]["/ok"]["get"]["security"] == []


SYNCHRONOUS = """
from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
def authenticate(authorization):
    assert authorization, "No token."
    return authorization


@auth.on.threads.create
async def stamp(ctx, value):
    value["metadata"]["made_by"] = type(ctx.user).__name__
"""


@pytest.mark.parametrize("is_disabled", [False, True])
def test_studio_skips_authentication_under_dev_unless_that_is_disabled(deploy, is_disabled):
    config = {"auth": {"path": "./access.py:auth", "disable_studio_auth": is_disabled}}
    project = deploy("http", config, files={"access.py": SYNCHRONOUS})
    project.serve(command="dev")
    studio = project.http(**STUDIO).post("/threads")
    if is_disabled:
        assert studio.status_code == 401
    else:
        assert studio.json()["metadata"] == {"made_by": "StudioUser"}
    assert project.client(authorization="ann").threads.create()["metadata"] == {"made_by": "User"}
    assert project.http().post("/threads").json() == {"detail": "No token."}
    pages = ("https://smith.langchain.com", "https://else.example")
    statuses = [project.http(**STUDIO, origin=x).post("/threads").status_code for x in pages]
    assert statuses == ([401, 401] if is_disabled else [200, 403])
    project.server.stop()


def test_a_page_that_cors_invites_cannot_pass_for_studio(deploy):
    config = {"auth": {"path": "./access.py:auth"}, "http": {"cors": {"allow_origins": ["*"]}}}
    project = deploy("http", config)
    project.serve(command="dev")
    assert project.http(**STUDIO, origin="https://else.example").post("/threads").status_code == 401
    assert "may skip authentication" not in project.logs()
    project.server.stop()
