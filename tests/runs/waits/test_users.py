"""A wake-up, and the admin's Retry of one, go on as the thread's user."""

from datetime import timedelta

import pytest
from django.test import override_settings
from langgraph_sdk import Auth

import agentseek
from agentseek.console.runs import reruns
from agentseek.core import clock
from agentseek.core.db.bridge import atomic
from runs.lifecycle.kept_users import expire_kept_users
from runs.models import Run
from tests.runs.waits import graphs
from tests.runs.waits.support import Waiting
from tests.support.services import eventually
from threads.models import Thread

WHOLE = [[40, "ann-inc", "ann's key"]]
auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    return {"identity": authorization, "org": f"{authorization}-inc"}


def pays(state, config):
    graphs.gated()
    data, given = agentseek.wait_for_event("paid", timeout=state["given"]), config["configurable"]
    return {"log": [[data, given["langgraph_auth_user"].get("org"), given.get("api_key")]]}


@pytest.fixture
def start(serve):
    server = serve(graphs={"pays": graphs.in_a_row(pays)}, auth=auth)
    client, http = server.client(authorization="ann"), server.http(authorization="ann")

    def start(seconds=None, is_stateless=False):
        thread_id = None if is_stateless else client.threads.create()["thread_id"]
        request = {"input": {"given": seconds}, "context": {"api_key": "ann's key"}}
        run = client.runs.create(thread_id, "pays", **request)
        return Waiting(client, http, "pays", run["thread_id"]).comes_to([], "interrupted")

    return start


def test_the_user_is_kept_until_a_deadline_however_far(start):
    with_deadline, without = start(86400 * 90), start()

    with atomic():
        Thread.objects.update(kept_at=clock.now() - timedelta(days=31))
        assert expire_kept_users(10) == 1

    assert with_deadline.send("paid", 40).log == WHOLE
    assert without.send("paid", 40).log == [[40, None, None]]


def test_without_the_key_the_wait_stays_open_and_says_why(start):
    thread = start()

    with override_settings(SECRET_KEY="another"):
        [wait] = thread.send("paid", 40).waits

    assert (wait["closed_at"], "SECRET_KEY" in wait["problem"]) == (None, True)
    thread.comes_to(WHOLE)


@pytest.mark.parametrize("is_stateless", [False, True])
def test_retry_brings_the_event_that_a_failed_wake_up_had_not_handed_over(start, is_stateless):
    thread = start(is_stateless=is_stateless)
    graphs.failures.append(ValueError())
    run_id = thread.post("paid", 40).json()["run_id"]
    eventually(lambda: thread.status, "error")

    reruns.retry(Run.objects.get(pk=run_id))

    assert thread.comes_to(WHOLE).kept == []
