"""Inside a host: embedded under its own Daphne, and as a cluster from its manage.py."""

from uuid import uuid4

import psycopg
import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError, PermissionDeniedError
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.host.support import MANAGE, Member, append, manage, start
from tests.support.server import Deployment

pytestmark = pytest.mark.processes

CHANNELS_AND_LAX_CORS = """
INSTALLED_APPS += ["daphne", "channels"]
AGENTSEEK["CONFIG"]["http"]["cors"] = {"allow_origins": ["*"], "allow_credentials": True}
"""
LATER = """
from django.db import migrations

class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]
    operations = [migrations.DeleteModel("Note")]
"""


@pytest.fixture(scope="module")
def host(mode, services_for, tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("host"), "host", **services_for(mode)) as project:
        if mode == "cluster":
            append(project, "mysite/settings.py", CHANNELS_AND_LAX_CORS)
        manage(project, "migrate")
        # AgentSeek must neither apply a migration of the host's nor wait for it.
        (project.folder / "shop/migrations/0002_later.py").write_text(LATER)
        worker = project.spawn([*MANAGE, "runworker"]) if mode == "cluster" else None
        start(project, "serve" if worker else "daphne")
        if worker:
            worker.ready()
        yield project
        print(project.logs())


@pytest.fixture
def ann(host):
    return Member(host, f"ann.{uuid4().hex}@example.com")


@pytest.fixture
def bob(host):
    return Member(host, f"bob.{uuid4().hex}@example.com")


def test_a_feedback_url_has_the_hosts_prefix_and_needs_no_session(host, ann):
    thread = ann.sdk.threads.create()["thread_id"]
    parts = ann.sdk.runs.stream(thread, "notes", input={"text": "x"}, feedback_keys=["stars"])
    [url] = [part.data["stars"] for part in parts if part.event == "feedback"]

    assert url.startswith(f"{host.url}/api/agents/feedback/tokens/")
    given = host.http().post(url, json={"score": 5}).json()
    assert ann.sdk.http.get(f"/threads/{thread}/feedback") == [given]


def test_the_hosts_pages_the_api_and_custom_routes_share_a_prefix(host):
    http = host.http()
    assert isinstance(http.get("/api/agents/notes").json(), list)
    assert http.get("/api/agents/ok").json()["ok"] is True
    assert http.get("/api/agents/custom").json() == "custom"
    assert http.get("/api/agents/openapi.json").json()["servers"] == [{"url": "/api/agents"}]
    assert http.get("/ok").status_code == http.post("/threads").status_code == 404


def test_nodes_use_the_orm_the_user_the_env_and_the_api(ann):
    thread_id, text = ann.sdk.threads.create()["thread_id"], str(uuid4())
    answer = ann.sdk.runs.wait(thread_id, "notes", input={"text": text})["answer"]
    assert (answer["notes"], answer["greeting"], answer["threads"]) == (1, "hello", 1)
    assert answer["user"].startswith("ann.")
    assert ann.sdk.store.get_item(["notes"], "last")["value"] == {"text": text}


def test_a_shared_task_in_a_node_belongs_to_the_hosts_celery_app(ann):
    assert ann.sdk.runs.wait(None, "notes", input={"text": "x"})["answer"]["celery"] == "mysite"


def test_the_api_needs_a_session_and_to_change_anything_a_csrf_token(host, mode, ann):
    threads, cookie = "/api/agents/threads", {"cookie": ann.cookie}
    assert host.http().post(threads).status_code == 401
    untokened = host.http(**cookie).post(threads)
    assert (untokened.status_code, "CSRF" in untokened.json()["detail"]) == (403, True)
    thread_id = host.http(**ann.headers).post(threads).json()["thread_id"]
    assert host.http(**cookie).get(f"{threads}/{thread_id}").status_code == 200
    foreign = host.http(**ann.headers, origin="https://elsewhere.example")
    assert foreign.post(threads).status_code == (403 if mode == "cluster" else 401)


def test_only_the_sites_own_pages_open_a_websocket_with_the_session(host, ann):
    thread_id = ann.sdk.threads.create()["thread_id"]
    url = f"{host.url.replace('http', 'ws')}/api/agents/threads/{thread_id}/stream/events"
    with connect(url, origin=host.url, additional_headers={"cookie": ann.cookie}):
        pass
    with pytest.raises(InvalidStatus, match="403"):
        connect(url, origin="https://elsewhere.example", additional_headers={"cookie": ann.cookie})


def make_one_of_each(member):
    sdk = member.sdk
    sdk.store.put_item(["diary"], "today", {"mood": "fine"})
    thread_id = sdk.threads.create()["thread_id"]
    sdk.runs.wait(thread_id, "asks", input={})
    assistant_id = sdk.assistants.create("asks")["assistant_id"]
    sdk.crons.create("asks", schedule="0 0 1 1 *", input={})
    return thread_id, assistant_id


def belongings(member):
    sdk = member.sdk
    own_assistants = [x for x in sdk.assistants.search(limit=100) if "owner" in x["metadata"]]
    items = sdk.store.search_items([])["items"]
    return [len(x) for x in (sdk.threads.search(), own_assistants, sdk.crons.search(), items)]


def test_each_user_has_only_their_own_and_all_share_the_default_assistants(ann, bob):
    thread_id, assistant_id = make_one_of_each(ann)
    assert (belongings(ann), belongings(bob)) == ([1, 1, 1, 1], [0, 0, 0, 0])
    [item] = ann.sdk.store.search_items([])["items"]
    assert ann.sdk.store.get_item(item["namespace"], "today")["value"] == item["value"]
    assert bob.sdk.store.get_item(item["namespace"], "today") is None
    default = bob.sdk.assistants.search(graph_id="asks")[0]["assistant_id"]
    for refused in (
        lambda: bob.sdk.threads.get(thread_id),
        lambda: bob.sdk.runs.create(None, assistant_id),
        lambda: bob.sdk.assistants.update(default, name="mine"),
    ):
        with pytest.raises(NotFoundError):
            refused()


def test_nobody_can_plant_a_thread_or_an_assistant_on_others(ann, bob):
    identity = bob.sdk.threads.create()["metadata"]["owner"]
    thread = ann.sdk.threads.create(metadata={"owner": identity})
    ann.sdk.threads.update(thread["thread_id"], metadata={"owner": identity})
    assert len(bob.sdk.threads.search()) == 1
    with pytest.raises(PermissionDeniedError):
        ann.sdk.assistants.create("asks", metadata={"created_by": "system"})


def test_one_call_erases_all_that_a_user_has_and_nothing_of_another(ann, bob):
    make_one_of_each(ann)
    make_one_of_each(bob)
    assert ann.call("erase_user") == {"threads": 1, "assistants": 1, "crons": 1, "store_items": 1}
    assert (belongings(ann), belongings(bob)) == ([0, 0, 0, 0], [1, 1, 1, 1])


def test_a_foreign_key_can_protect_a_thread_from_the_api_and_from_erasure(ann):
    thread_id, _ = make_one_of_each(ann)
    ann.site.post(f"/keep/{thread_id}").raise_for_status()
    with pytest.raises(ConflictError):
        ann.sdk.threads.delete(thread_id)
    assert ann.call("erase_user")["refused"] == "Conflict"
    assert belongings(ann) == [1, 1, 1, 1]


def test_a_run_starts_with_the_callers_commit_and_never_after_a_rollback(ann):
    lost, kept = str(uuid4()), str(uuid4())
    ann.call("start_run", assistant="notes", input={"text": lost}, then_roll_back=True)
    run = ann.call("start_run", assistant="notes", input={"text": kept})
    assert ann.join(run)["answer"]["threads"] == 1
    notes = ann.site.get("/api/agents/notes").json()
    assert (lost in notes, kept in notes) == (False, True)


def test_a_run_is_resumed_once_with_its_context_and_signals_tell_of_both_runs(ann):
    first = ann.call("start_run", assistant="asks", input={}, context={"tone": "dry"})
    ann.wait_for_note(f"paused {first['run_id']}")
    second = ann.call("resume_run", thread=first["thread_id"], answer=False)
    assert ann.join(second)["answer"] == [False, {"tone": "dry"}]
    ann.wait_for_note(f"success {second['run_id']}")
    for answer in (True, None):
        again = ann.call("resume_run", thread=first["thread_id"], answer=answer)
        assert again["refused"] == "Conflict"


def test_a_resume_lays_its_options_over_those_of_the_run_that_asked(ann):
    given = {"context": {"tone": "dry"}, "metadata": {"ticket": 7}, "stream_mode": ["updates"]}
    ann.join(first := ann.call("start_run", assistant="asks", input={}, **given))

    second = ann.call("resume_run", thread=first["thread_id"], answer=1, config={"tags": ["late"]})

    assert ann.join(second)["answer"] == [1, {"tone": "dry"}]
    kept = (second["metadata"]["ticket"], second["kwargs"]["stream_mode"])
    assert (*kept, second["kwargs"]["config"]["tags"]) == (7, ["updates"], ["late"])


def test_a_run_goes_on_from_a_breakpoint_without_an_answer(ann):
    given = {"input": {"text": str(uuid4())}, "interrupt_before": ["read"]}
    first = ann.call("start_run", assistant="notes", **given)
    assert "answer" not in ann.join(first)
    assert ann.join(ann.call("resume_run", thread=first["thread_id"]))["answer"]["notes"] == 1


def test_a_running_run_is_cancelled(ann, tmp_path):
    run = ann.call("start_run", assistant="idles", input={"text": str(tmp_path / "never")})
    ann.wait_for_note(f"idling {tmp_path / 'never'}")
    assert ann.call("cancel_run", run=run["run_id"]) is True
    ann.wait_for_note(f"interrupted {run['run_id']}")
    assert ann.call("cancel_run", run=run["run_id"]) is False


@pytest.mark.parametrize(
    ("given", "refused", "cause"),
    [
        ({"assistant": "nonesuch"}, "Invalid", "nonesuch"),
        ({"assistant": str(uuid4())}, "NotFound", "assistant"),
        ({"assistant": "asks", "after_seconds": -1}, "Invalid", "after_seconds"),
        ({"assistant": "asks", "contxt": {}}, "TypeError", "contxt"),
        ({"assistant": "asks", "thread": "ticket-7"}, "Invalid", "ticket-7"),
        ({"assistant": "asks", "input": "a model instance"}, "Invalid", "Note"),
    ],
    ids=["graph", "assistant", "value", "option", "id", "object"],
)
def test_a_bad_call_names_its_cause(ann, given, refused, cause):
    answer = ann.call("start_run", **given)
    assert (answer["refused"], cause in answer["why"]) == (refused, True)


def test_a_receiver_that_blocks_holds_up_no_run(ann):
    blocker = ann.call(
        "start_run", assistant="notes", input={"text": "x"}, metadata={"blocks_the_receiver": True}
    )
    ann.wait_for_note(f"blocked by {blocker['run_id']}")
    ann.sdk.runs.wait(None, "notes", input={"text": "while it blocks"})
    ann.sdk.runs.wait(None, "notes", input={"text": "release"})
    ann.wait_for_note(f"success {blocker['run_id']}")


@pytest.mark.parametrize("mode", ["cluster"], indirect=True)
def test_nodes_outlive_postgres_dropping_idle_connections(host, ann, tmp_path):
    ann.sdk.runs.wait(None, "notes", input={"text": "before"})
    gate = tmp_path / "gate"
    run = ann.call("start_run", assistant="idles", input={"text": str(gate)})
    ann.wait_for_note(f"idling {gate}")
    with psycopg.connect(host.environment["DATABASE_URL"], autocommit=True) as database:
        dropped = database.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE state = 'idle'"
            " AND datname = current_database() AND query LIKE '%shop_note%'"
        )
        assert dropped.rowcount
    gate.touch()
    # One note: the node reconnected, and was not run again.
    assert ann.join(run)["answer"] == 1
    assert ann.sdk.runs.wait(None, "notes", input={"text": str(gate)})["answer"]["notes"] == 1


@pytest.mark.parametrize("mode", ["embedded"], indirect=True)
def test_the_hosts_daphne_lets_a_step_end_before_it_stops(host, ann):
    run = ann.call("start_run", assistant="slow", input={"text": "daphne"})
    ann.wait_for_note("began daphne")
    assert host.processes[-1].stop() == 0
    start(host, "uvicorn")
    ann = Member(host, run["metadata"]["owner"])
    assert ann.join(run)["answer"] == 1
