"""The saver in a plain script, and in somebody's Django project."""

import asyncio
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentseek import DjangoSaver
from tests.checkpoints.support import chat, on, put, say

PRELUDE = """
import sys
from langgraph.checkpoint.base import empty_checkpoint
from agentseek import DjangoSaver

thread = {"configurable": {"thread_id": "t"}}
def save(saver):
    saver.put(thread, empty_checkpoint(), {"step": 1}, {})
def count(saver):
    return len(list(saver.list(thread, filter={"step": 1})))
"""

PROJECT = """
import django
from django.conf import settings
from agentseek.core.db.urls import database_settings

class OnlyDefault:
    def allow_migrate(self, db, app_label, **hints):
        return db == "default"

url = sys.argv[1] if "://" in sys.argv[1] else f"sqlite:///{sys.argv[1]}"
settings.configure(
    DATABASES={"default": database_settings(url)},
    INSTALLED_APPS=sys.argv[2:],
    DATABASE_ROUTERS=[OnlyDefault()],
)
django.setup()
from django.core.management import call_command
from django.db import connection, transaction
"""


def run_script(*parts, arguments=()):
    code = "\n".join(map(textwrap.dedent, (PRELUDE, *parts)))
    env = {k: v for k, v in os.environ.items() if k != "DJANGO_SETTINGS_MODULE"}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", code, *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.processes
def test_in_a_plain_script_each_saver_has_a_private_database():
    script = """
        one, other = DjangoSaver(), DjangoSaver()
        save(one)
        print(count(one), count(other), count(DjangoSaver()))
    """
    assert run_script(script) == ["1", "0", "0"]


@pytest.mark.parametrize(
    ("source", "apps"), [("sqlite", ["checkpoints"]), ("postgres", [])], indirect=["source"]
)
@pytest.mark.processes
def test_in_a_project_it_uses_the_database_but_not_the_callers_transaction(source, apps):
    script = """
        with DjangoSaver.from_database(connection) as borrowed:
            call_command("migrate", verbosity=0)
            call_command("makemigrations", check=True, verbosity=0)
            connection.ensure_connection()
            connection.transaction_mode = None
            with transaction.atomic():
                save(borrowed)
                transaction.set_rollback(True)
        with DjangoSaver() as own:
            save(own)
        print(connection.connection is not None and connection.is_usable())
        print(list(settings.DATABASES))
        print(count(DjangoSaver()), count(DjangoSaver.from_database("default")))
        print(count(DjangoSaver(":memory:")))
    """
    printed = run_script(PROJECT, script, arguments=[source, *apps])
    assert printed == ["True", "['default']", "2", "2", "0"]


def test_savers_that_open_one_new_database_at_once_all_succeed(source):
    def open_and_save(thread_id):
        with DjangoSaver.from_conn_string(source) as saver:
            put(saver, on(thread_id), {})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(open_and_save, "abcd"))

    with DjangoSaver(source) as saver:
        assert saver.get_stats().total_threads == 4


@pytest.mark.parametrize("source", ["memory", "sqlite", "postgres"], indirect=True)
def test_one_saver_serves_many_operating_system_threads_and_event_loops(saver):
    graph = chat(saver)

    async def talk(thread_id):
        await graph.ainvoke(say("async"), on(thread_id))
        # A synchronous call from a running loop is what a notebook makes.
        return len(graph.invoke(say("sync"), on(thread_id))["messages"])

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: asyncio.run(talk(n)), range(16))) == [4] * 16


def test_closing_ends_its_operating_system_threads_and_refuses_more_work(source):
    before = set(threading.enumerate())
    saver = DjangoSaver(source)
    saver.get(put(saver, on("t"), {}))

    saver.close()
    saver.close()

    assert set(threading.enumerate()) <= before
    with pytest.raises(RuntimeError, match="closed"):
        put(saver, on("t"), {})


def test_a_url_of_another_database_is_refused():
    with pytest.raises(Exception, match="expected postgresql://"):
        DjangoSaver.from_conn_string("mysql://localhost/db")


@pytest.mark.processes
def test_a_saver_that_was_forked_says_so_and_a_new_one_works(tmp_path):
    script = """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        count(inherited := DjangoSaver(sys.argv[1]))
        if os.fork():
            sys.exit(os.wait()[1])
        for use in (save, count, save):
            try:
                use(inherited)
            except RuntimeError as error:
                print("forked" in str(error))
        save(own := DjangoSaver(":memory:"))
        print(count(own), flush=True)
        os._exit(0)
    """
    assert run_script(script, arguments=[tmp_path / "db"]) == ["True", "True", "True", "1"]
