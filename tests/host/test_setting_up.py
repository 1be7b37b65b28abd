"""Other ways to set a host up, and the wrong ones."""

import re
import sqlite3
from contextlib import closing

from agentseek.core.db.packing import unpack
from tests.encryption.support import MARKER, NEW_KEY, OLD_KEY, files_with_marker
from tests.host.support import Member, append, manage, start
from tests.support.services import eventually

SETTINGS = "mysite/settings.py"
APART = """
DATABASES["agents"] = sqlite("agents.sqlite3")
AGENTSEEK["DATABASE"] = "agents"
"""
ROUTER = 'DATABASE_ROUTERS = ["agentseek.DatabaseRouter"]'


def tables(file):
    with closing(sqlite3.connect(file)) as database:
        names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {name.partition("_")[0] for (name,) in names} - {"sqlite", "django"}


def faults(project):
    return set(re.findall(r"agentseek\.([EW]\d+)", manage(project, "check", status=1)))


def test_under_uvicorn_with_a_database_apart_and_a_late_migration(deploy):
    project = deploy("host")
    append(project, SETTINGS, APART + ROUTER)
    for name in ("shop/models.py", "shop/migrations/0001_initial.py"):
        file = project.folder / name
        file.write_text(re.sub(r".*ForeignKey.*\n", "", file.read_text()))
    manage(project, "migrate")
    server = start(project, "uvicorn")
    assert "needs migrations" in server.log()
    assert project.http().get("/api/agents/ok").status_code == 503
    ann = Member(project, "ann@example.com")

    manage(project, "migrate", "--database", "agents")
    eventually(lambda: project.http().get("/api/agents/ok").status_code, 200)
    assert ann.join(ann.call("start_run", assistant="notes", input={"text": "x"}))["answer"][
        "notes"
    ]
    assert tables(project.folder / "agents.sqlite3") == {"agentseek"}
    assert tables(project.folder / "site.sqlite3") == {"auth", "shop"}

    run = ann.call("start_run", assistant="slow", input={"text": "uvicorn"})
    ann.wait_for_note("began uvicorn")
    server.stop()
    with closing(sqlite3.connect(project.folder / "agents.sqlite3")) as database:
        query = "SELECT status, earlier_attempts FROM agentseek_runs_run WHERE run_id = ?"
        [(status, attempts)] = database.execute(query, [run["run_id"].replace("-", "")])
    assert (status, b"handed over" in unpack(attempts)) == ("pending", True)


def test_the_setting_gives_the_keys_and_the_environment_does_not(deploy):
    project = deploy("host", LANGGRAPH_AES_KEY="not a key")
    append(project, SETTINGS, f'AGENTSEEK["LANGGRAPH_AES_KEY"] = {OLD_KEY!r}')
    manage(project, "migrate")
    server = start(project, "daphne")
    ann = Member(project, "ann@example.com")
    ann.join(run := ann.call("start_run", assistant="asks", input={"text": MARKER}))
    server.stop()
    assert files_with_marker(project.folder, "site.sqlite3") == []

    append(project, SETTINGS, f'AGENTSEEK["LANGGRAPH_AES_KEY"] = {NEW_KEY.encode()!r}')
    append(project, SETTINGS, f'AGENTSEEK["LANGGRAPH_AES_FALLBACK_KEYS"] = [{OLD_KEY!r}]')
    manage(project, "rekey")
    append(project, SETTINGS, 'del AGENTSEEK["LANGGRAPH_AES_FALLBACK_KEYS"]')
    start(project, "daphne")

    ann = Member(project, "ann@example.com")
    assert ann.sdk.runs.wait(run["thread_id"], "asks", command={"resume": "yes"})["text"] == MARKER


def test_without_the_wrapper_every_route_refuses_and_says_why(deploy):
    project = deploy("host")
    append(project, SETTINGS, 'ASGI_APPLICATION = None\ndel AGENTSEEK["CONFIG"]["auth"]')
    start(project, "runserver", probe="/nowhere")
    for method, path in (("GET", "ok"), ("POST", "threads"), ("POST", "runs/wait")):
        answer = project.http().request(method, f"/api/agents/{path}", json={})
        assert (answer.status_code, "wrap_asgi" in answer.json()["detail"]) == (503, True)


def test_check_explains_a_bad_setting_and_a_missing_app(deploy):
    project = deploy("host")
    append(project, SETTINGS, 'AGENTSEEK["N_WORKERS"] = "many"')
    assert "(agentseek.E001) The AGENTSEEK setting is wrong: N_WORKERS" in manage(
        project, "check", status=1
    )
    append(project, SETTINGS, 'INSTALLED_APPS.remove("runs")')
    assert "INSTALLED_APPS lacks AgentSeek's runs" in manage(project, "check", status=1)


def test_check_explains_the_database_and_the_wrapper(deploy):
    project = deploy("host", files={"mysite/asgi.py": "application = None"}, REDIS_URL="redis://")
    wrong = """
DATABASES["agents"]["OPTIONS"] = {}
USE_TZ = False
INSTALLED_APPS.insert(0, "channels")
AGENTSEEK["DEV"] = True
AGENTSEEK["CONFIG"]["auth"]["cache"] = {"cache_keys": ["cookie"]}
AGENTSEEK["CONFIG"]["http"]["mount_prefix"] = "/v1"
"""
    append(project, SETTINGS, APART + wrong)
    append(project, "mysite/urls.py", 'urlpatterns.insert(0, path("<path:page>", notes))')
    expected = "E002 E004 E005 E006 E007 E009 E010 E011 E013 E015 W002"
    assert faults(project) == set(expected.split())


def test_check_explains_an_unknown_alias_a_missing_include_and_an_open_api(deploy):
    project = deploy("host", files={"mysite/urls.py": "urlpatterns = []"})
    wrong = 'AGENTSEEK["DATABASE"] = "nonesuch"\ndel AGENTSEEK["CONFIG"]["auth"], MIDDLEWARE[-1]'
    append(project, SETTINGS, wrong)
    assert faults(project) == {"E003", "E008"}
    append(project, SETTINGS, 'AGENTSEEK["OPEN_ACCESS"] = True')
    assert faults(project) == {"E003", "E008", "W001"}
