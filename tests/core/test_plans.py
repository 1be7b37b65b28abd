"""The prepared statements of a run's path."""

from contextlib import closing, suppress

import pytest
from django.db import DatabaseError, connections

from agentseek.core.compat.shared_connection import shared_connections
from agentseek.core.db import plans, sql
from agentseek.core.db.bridge import Bridge, bridge
from agentseek.core.db.pipeline import pipelined
from tests.support.in_process import InProcess
from tests.support.services import new_database

NEXT = "SELECT %s + 1"


@pytest.fixture(scope="module", autouse=True)
def project(postgres_server, tmp_path_factory):
    url = new_database(postgres_server)
    with InProcess(tmp_path_factory.mktemp("plans"), "main", DATABASE_URL=url):
        yield


def uses_of(statement):
    """For each time that this connection has prepared it, how often that was executed."""
    listing = "SELECT generic_plans FROM pg_prepared_statements WHERE strpos(statement, %s) > 0"
    return [uses for (uses,) in sql.execute("default", listing, [statement])]


def test_a_statement_is_planned_once_until_its_plan_is_old(monkeypatch):
    def ask(number):
        assert sql.read("default", "SELECT %s * 2", [number]) == [(number * 2,)]
        return uses_of("$1 * 2")

    def work():
        for lifetime, expected in ((0, [[1], [1]]), (60, [[1], [2]])):
            monkeypatch.setattr(plans, "_LIFETIME_SECONDS", lifetime)
            connections["default"].close()
            assert [ask(3), ask(4)] == expected

    bridge().call(work)


@pytest.mark.parametrize("is_sent", [True, False])
def test_a_statement_works_after_a_transaction_that_never_got_to_it(is_sent):
    def work():
        connections["default"].close()
        with suppress(DatabaseError, LookupError), pipelined("default", []):
            sql.defer("default", "SELECT 1 / 0", [])
            sql.defer("default", NEXT, [1])
            if not is_sent:
                raise LookupError
        return sql.read("default", NEXT, [2])

    assert bridge().call(work) == [(3,)]


def test_a_connection_of_the_projects_own_is_left_alone():
    assert sql.read("default", NEXT, [1]) == [(2,)]

    assert uses_of("$1 + 1") == []


def test_threads_that_share_a_tests_connection_each_get_their_own_answer():
    with (
        shared_connections("default"),
        closing(Bridge("default", width=1)) as first,
        closing(Bridge("default", width=1)) as second,
    ):
        turns = [(first, NEXT), (second, "SELECT %s - 1"), (first, NEXT)]
        answers = [thread.call(sql.read, "default", query, [10]) for thread, query in turns]
        settings = sql.execute("default", "SHOW plan_cache_mode")

    assert answers == [[(11,)], [(9,)], [(11,)]]
    assert settings == [("auto",)]
