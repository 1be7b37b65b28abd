"""`agentseek.testing`, in the help desk's own tests and under pytest."""

import shutil
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.host.support import append, manage
from tests.support.services import new_database

EXAMPLE = Path(__file__).parents[2] / "examples" / "helpdesk"
POSTGRES = """
DATABASES["default"] = {{"ENGINE": "django.db.backends.postgresql", "HOST": "127.0.0.1"}}
DATABASES["default"] |= {{"USER": "postgres", "PORT": {0.port}, "NAME": {0.path!r}[1:]}}
"""
SETTINGS = """
AGENTSEEK["CONFIG"]["graphs"] |= {name: f"desk.more:{name}" for name in ("wide", "outer", "daily")}
AGENTSEEK["CONFIG"]["auth"] = {"path": "agentseek:session_auth"}
AGENTSEEK["N_WORKERS"] = 1
AGENTSEEK["CONFIG"].setdefault("agentseek", {})["limits"] = {"concurrent_runs": 1}
"""
GRAPHS = """
import operator
from datetime import timedelta
from typing import Annotated, TypedDict
from django.contrib.auth.models import Group
from django.db import IntegrityError, connection
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from langgraph_sdk import get_client
from agentseek import once, sleep, wait_for_event

class State(TypedDict):
    names: Annotated[list, operator.add]

add = once(lambda name: Group.objects.create(name=name).name)

def worker(name):
    Group.objects.create(name=f"plain {name}")
    try:
        Group.objects.create(name=f"plain {name}")
    except IntegrityError:
        assert not connection.queries, "Logging one uses the shared connection out of turn."
        return {"names": [add(name)]}

async def call(state):
    return await get_client().runs.wait(None, "wide", input={"names": []})

def day(state):
    sleep(timedelta(days=1))
    return {"names": ["day"]}

def listen(state):
    return {"names": [wait_for_event("done")]}

daily = StateGraph(State).add_node(day).add_node(listen).set_entry_point("day")
daily.add_conditional_edges("day", lambda state: "day" if len(state["names"]) < 4 else "listen")
wide = StateGraph(State).add_node(worker)
wide.add_conditional_edges(START, lambda state: [Send("worker", str(n)) for n in range(8)])
outer = StateGraph(State).add_node(call).set_entry_point("call")
"""
CONFTEST = """
import os, django
from django.test.utils import setup_databases
os.environ["DJANGO_SETTINGS_MODULE"] = "helpdesk.settings"
django.setup()
setup_databases(verbosity=0, interactive=False)
"""
TESTS = """
from datetime import UTC, datetime, timedelta
import httpx, pytest
from django.contrib.auth.models import Group, User
from django.test import TestCase, TransactionTestCase
from agentseek import Run, Thread, start_run, testing

NAMES = {"names": [*"01234567"]}

class Cases:
    def test_the_client_waits_streams_and_leaves_the_rest_queued(self):
        client = testing.client(User.objects.create_user("ann"))
        assert client.runs.wait(None, "outer", input={"names": []}) == NAMES
        assert Group.objects.all().delete()[0] == 16
        assert list(client.runs.stream(None, "wide", input={"names": []}))[-1].data == NAMES
        client.runs.create(None, "wide", input={"names": []})
        assert Run.objects.latest("created_at").status == "pending"
        Group.objects.all().delete()
        assert [run.status for run in testing.run_queued()] == ["success"]

    def test_a_parent_that_crashes_finds_its_child(self):
        testing.client(User.objects.create_user("ann")).runs.create(None, "outer", input={})
        with testing.crash_once("call"):
            parent, child = testing.run_queued()
        assert (parent.attempt, parent.status, child.parent_run_id) == (2, "success", parent.pk)

    def test_a_stranger_is_refused_and_a_crash_must_happen(self):
        assert not Run.objects.exists()
        with pytest.raises(httpx.HTTPStatusError) as refusal:
            testing.client().threads.create()
        assert refusal.value.response.status_code == 401
        with pytest.raises(AssertionError, match="'misspelt'"), testing.crash_once("misspelt"):
            testing.run_queued()

    def test_a_moving_clock_ends_each_sleep_at_its_own_time_and_an_event_ends_a_wait(self):
        thread = start_run("daily", {"names": []}).thread_id
        with testing.moving_clock() as clock:
            first, *woken = clock.advance(timedelta(days=3))
            assert [(run.created_at - first.created_at).days for run in woken] == [1, 2, 3]
            assert Thread.objects.get().values == {"names": ["day"] * 3}
            assert testing.send_event(thread, "other") == []
            assert len(clock.advance(timedelta(days=30))) == 1
            [last] = testing.send_event(thread, "done", {"n": 1})
        assert last.thread.values == {"names": [*["day"] * 4, {"n": 1}]}

    def test_a_moving_clock_starts_a_delayed_run_and_is_put_back(self):
        delayed = start_run("wide", {"names": []}, after_seconds=7200)
        with pytest.raises(ValueError, match="forwards"), testing.moving_clock() as clock:
            assert clock.advance(timedelta(hours=1)) == []
            [run] = clock.advance(timedelta(hours=1))
            assert (run.pk, run.status) == (delayed.pk, "success")
            clock.advance(timedelta(hours=-1))
        later = start_run("wide", {"names": []}, after_seconds=3600)
        assert abs(later.created_at - datetime.now(UTC)) < timedelta(minutes=10)
        assert testing.run_queued() == []

class InATransaction(Cases, TestCase): pass
class InNone(Cases, TransactionTestCase): pass
"""


@pytest.fixture
def desk(deploy, mode, request):
    project = deploy()
    left_out = shutil.ignore_patterns("db.sqlite3*", ".agentseek")
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True, ignore=left_out)
    if mode == "cluster":
        url = urlsplit(new_database(request.getfixturevalue("postgres_server")))
        append(project, "helpdesk/settings.py", POSTGRES.format(url))
    return project


def test_the_help_desks_own_tests_pass(desk):
    assert "Ran 6 tests" in manage(desk, "test")


def test_it_works_under_pytest_with_parallel_nodes_child_runs_and_waits(desk):
    append(desk, "helpdesk/settings.py", SETTINGS)
    append(desk, "desk/more.py", GRAPHS)
    append(desk, "conftest.py", CONFTEST)
    append(desk, "test_more.py", TESTS)

    done = desk.run([sys.executable, "-m", "pytest", "test_more.py"])

    assert "10 passed" in done.stdout, done.stdout


TWO_DATABASES = """
import sys, agentseek, django
from django.conf import settings
from django.core.management import call_command

sqlite = {"ENGINE": "django.db.backends.sqlite3"}
config = {"graphs": {"graph": "__main__:graph"}}
settings.configure(
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", *agentseek.APPS],
    DATABASES={name: sqlite | {"NAME": f"{sys.argv[1]}-{name}"} for name in ("default", "other")},
    DATABASE_ROUTERS=["agentseek.DatabaseRouter"],
    AGENTSEEK={"CONFIG": config, "DATABASE": sys.argv[1]},
    ROOT_URLCONF="__main__",
)
django.setup()
from django.contrib.auth.models import Group
from langgraph.graph import StateGraph
from agentseek import testing

urlpatterns = []
node = agentseek.once(lambda state: Group.objects.using("other").create(name="x").pk)
graph = StateGraph(dict).add_node("node", node).set_entry_point("node")
call_command("migrate", database=sys.argv[1], verbosity=0, skip_checks=True)
agentseek.start_run("graph", {})
print(testing.run_queued()[0].error)
"""


@pytest.mark.parametrize(
    ("ours", "saying"),
    [
        ("other", "are in the database 'other'"),
        ("default", "writes to the database 'other'"),
    ],
)
def test_once_refuses_to_span_two_databases(deploy, ours, saying):
    project = deploy(files={"two.py": TWO_DATABASES})

    output = project.run([sys.executable, "two.py", ours]).stdout

    assert saying in output.splitlines()[-1], output
