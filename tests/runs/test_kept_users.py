"""A thread goes on as its user: with her fields, her headers, her credentials and her tenant."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from io import BytesIO, StringIO
from typing import Any, TypedDict
from uuid import uuid4

import pytest
from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db.models import F
from django.test import override_settings
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from langgraph_sdk import Auth

from agentseek import cancel_run, erase_user, resume_run, suspend_tenant
from agentseek.console.runs import reruns
from agentseek.core.compat.sdk import PRIORITY
from agentseek.core.encryption.errors import CannotOpen
from agentseek.core.encryption.sealing import customer_of
from agentseek.core.encryption.secret_key import check_secret_key
from agentseek.core.errors import ConfigError, Suspended
from agentseek.core.labels import UNKNOWN_MAKER
from agentseek.privacy import erasure
from agentseek.privacy.belongings import Belongings
from agentseek.privacy.export import export
from runs.lifecycle.kept_users import as_its_user, expire_kept_users
from runs.models import Run
from tests.checkpoints.support import statements
from tests.console.support import RUNS, THREADS, Site, question_on, text_of
from tests.core.auth.support import bearer
from tests.encryption.support import (
    MARKER,
    OLD_KEY,
    WITH_HANDLERS,
    admin_browser,
    chat,
    clinic,
    columns_with_marker,
    database_of,
    rekey,
)
from tests.support.in_process import InProcess
from tests.support.services import eventually
from threads.models import Thread

auth = Auth()
# What each call of the graph's last node was given, and the parts that are out of order.
seen: list[dict[str, Any]] = []
broken: set[str] = set()

BY_ORG = """
from langgraph_sdk import Priority

priority = Priority()

@priority.assign
async def assign(ctx):
    return {"fairness_group": ctx.user.get("org", "default")}
"""


@auth.authenticate
async def by_name(authorization):
    name = authorization.partition(":")[0]
    return {"identity": name, "org": f"{name}-inc", "token": MARKER, "permissions": ["refund"]}


@auth.on
async def anything(ctx, value):
    return True


class State(TypedDict, total=False):
    questions: int


async def ask(state):
    while "desk" in broken:
        await asyncio.sleep(0.01)
    for _ in range(state.get("questions", 0)):
        interrupt("Refund?")


def pay(state, config):
    given = config["configurable"]
    user = given["langgraph_auth_user"]
    fields = {"user": user and user.identity, "org": user and user.get("org")}
    private = {"key": given.get("api_key"), "header": given.get("x-region")}
    seen.append(fields | private | {"permissions": given["langgraph_auth_permissions"]})
    if "bank" in broken:
        raise ConnectionError("the bank is down")


def refunds(config):
    if "factory" in broken:
        raise ImportError("a bad deploy")
    return StateGraph(State).add_sequence([ask, pay]).add_edge(START, "ask").compile()


def whole(name):
    private = {"key": f"{name}-{MARKER}", "header": f"{name}-north"}
    return {"user": name, "org": f"{name}-inc", "permissions": ["refund"], **private}


def bare(name):
    return {"user": name, "org": None, "permissions": [], "key": None, "header": None}


def project(folder, config=None, **more):
    config = {"http": {"configurable_headers": {"includes": ["x-region"]}}} | (config or {})
    return InProcess(folder, config=config, graphs={"refunds": refunds}, auth=auth, **more)


@pytest.fixture(scope="module")
def served(tmp_path_factory, database, services_for):
    with project(tmp_path_factory.mktemp("kept"), **services_for(database)) as deployment:
        yield Site(deployment.start())


@pytest.fixture(autouse=True)
def in_order():
    seen.clear()
    broken.clear()


@pytest.fixture
def site(served):
    Thread.objects.all().delete()
    return served


def start(deployment, name, thread, assistant="refunds", **request):
    client = deployment.client(**{"authorization": name, "x-region": f"{name}-north"})
    request = {"context": {"api_key": f"{name}-{MARKER}"}, "if_not_exists": "create"} | request
    return Run.objects.get(pk=client.runs.create(thread, assistant, **request)["run_id"])


def ended(run):
    eventually(Run.objects.active().filter(pk=run.pk).exists, False)
    return Run.objects.get(pk=run.pk)


def paused(deployment, name="ann", questions=1, **request):
    return ended(start(deployment, name, str(uuid4()), input={"questions": questions}, **request))


def failed(deployment, thread, name="ann", part="bank", **request):
    broken.add(part)
    run = ended(start(deployment, name, thread, **request or {"input": {}}))
    broken.clear()
    assert run.status == "error"
    seen.clear()
    return run


def keepers():
    """The ids of the threads and runs that keep anything."""
    rows = (x.objects.exclude(kept_secrets=None, kept_at=None, kept_by=None) for x in (Thread, Run))
    return {key for some in rows for key in some.values_list("pk", flat=True)}


def approve(site, thread):
    form = question_on(site.page(THREADS, thread)) | {"answer": "yes", "format": "text"}
    done = site.request("POST", f"{THREADS}{thread}/do/answer/", data=form)
    site.settled(str(thread))
    return text_of(done)


def test_each_answer_in_the_admin_runs_as_the_user_who_was_asked(site):
    thread = paused(site.deployment, questions=2).thread_id

    approve(site, thread)
    approve(site, thread)

    assert seen == [whole("ann")]
    assert keepers() == set()


def test_an_answer_in_the_playground_has_the_operators_key(tmp_path):
    with project(tmp_path) as deployment:
        deployment.start()
        browser, here = admin_browser(), f"/admin/agentseek/playground/{(thread := uuid4())}/"
        form = {"json": '{"questions": 1}', "context": '{"api_key": "sk-typed"}'}
        browser.post(f"{here}do/send/", form)
        ended(Run.objects.get())

        question = question_on(browser.get(f"/admin/{THREADS}{thread}/change/"))
        browser.post(f"{here}do/answer/", question | {"answer": "yes", "format": "text"})

        eventually(lambda: [(x["user"], x["key"]) for x in seen], [("admin:root", "sk-typed")])


@pytest.mark.skipif(not PRIORITY.is_installed, reason="the SDK has no Priority")
def test_a_stateless_retry_and_a_copy_stay_with_their_suspended_tenant(tmp_path):
    config = {"priority": {"path": "./priority.py:priority"}}
    with project(tmp_path, config, files={"priority.py": BY_ORG}) as deployment:
        run, original = failed(deployment.start(), None), paused(deployment).thread_id
        copy = deployment.http(authorization="ann").post(f"/threads/{original}/copy").json()
        suspend_tenant("ann-inc")

        with pytest.raises(Suspended):
            reruns.retry(run)
        with pytest.raises(Suspended):
            resume_run(copy["thread_id"], "yes")

        suspend_tenant("ann-inc", False)
        again = ended(reruns.retry(run))
        assert (again.tenant, again.thread.tenant, seen) == ("ann-inc", "ann-inc", [whole("ann")])


def test_resume_run_goes_on_from_a_breakpoint_and_its_context_wins(site):
    run = paused(site.deployment, questions=0, interrupt_before=["pay"])

    again = ended(resume_run(run.thread_id, context={"api_key": "newer"}))

    assert seen == [whole("ann") | {"key": "newer"}]
    assert "owner" not in again.metadata


def test_whoever_answers_as_themselves_gets_nothing_that_was_kept(site):
    for name in ("ann", "bob"):
        thread = str(paused(site.deployment).thread_id)
        site.deployment.client(authorization=name).runs.wait(
            thread, "refunds", command={"resume": "yes"}
        )
    root = User.objects.get(username="root")
    ended(resume_run(paused(site.deployment).thread_id, "yes", user=root))

    given = [(x["user"], x["key"], x["header"]) for x in seen]
    assert given == [(name, None, None) for name in ("ann", "bob", str(root.pk))]


@pytest.mark.parametrize("part", ["bank", "factory"])
@pytest.mark.parametrize("thread", [str(uuid4()), None], ids=["thread", "stateless"])
def test_a_retry_runs_as_the_user_and_then_nothing_is_kept(site, thread, part):
    run = failed(site.deployment, thread, part=part)

    ended(reruns.retry(run))

    assert (seen, keepers()) == ([whole("ann")], set())


def test_a_retry_reads_the_assistants_credentials_again(site):
    assistant = site.api.assistants.create("refunds", context={"api_key": "wrong"})["assistant_id"]
    run = failed(site.deployment, None, assistant=assistant, input={}, context={})
    site.api.assistants.update(assistant, context={"api_key": "corrected"})

    ended(reruns.retry(run))

    assert seen == [whole("ann") | {"key": "corrected"}]


def test_a_cancelled_pending_run_and_the_waiting_one_each_keep_their_own_user(site):
    thread = paused(site.deployment).thread_id
    later = {"input": {"questions": 0}, "after_seconds": 3600}
    cancel_run(bobs := start(site.deployment, "bob", str(thread), **later))
    cancel_run(cats := start(site.deployment, "cat", str(thread), **later))

    waiting = Run.objects.get(attempt=1)
    assert as_its_user(waiting.thread, waiting, {}).spec.context == {"api_key": f"ann-{MARKER}"}
    ended(reruns.retry(ended(bobs)))
    # The thread has moved on.
    expire_kept_users(10)
    ended(reruns.retry(ended(cats)))

    assert (seen, keepers()) == ([whole("bob"), bare("cat")], set())


def test_a_rollback_and_a_late_answer_leave_the_waiting_runs_user(site):
    thread = str(paused(site.deployment, questions=2).thread_id)
    answer = {"command": {"resume": "yes"}}
    late = start(site.deployment, "bob", thread, after_seconds=3600, **answer)
    Run.objects.filter(pk=late.pk).update(answers=replace(late.answers, ids=["0" * 32]))
    Run.objects.filter(pk=late.pk).update(run_at=late.created_at)
    assert ended(late).failure.error == "UnknownInterruptError"
    broken.add("desk")
    undone = start(site.deployment, "cat", thread, **answer)
    eventually(Run.objects.filter(pk=undone.pk, status="running").exists)
    cancel_run(undone, rollback=True)
    broken.clear()

    assert keepers() == {undone.thread_id}
    ended(resume_run(thread, "yes"))
    ended(resume_run(thread, "yes"))
    assert seen == [whole("ann")]


def test_an_answer_that_is_sent_before_the_asking_run_has_ended_gets_its_user(site):
    broken.add("desk")
    run = start(site.deployment, "ann", str(uuid4()), input={})

    submission = as_its_user(run.thread, run, {})

    assert submission.caller.user.org == "ann-inc"
    assert submission.spec.context == {"api_key": f"ann-{MARKER}"}
    broken.clear()
    ended(run)


def test_a_fork_gets_only_what_its_own_run_has_kept(site):
    first = paused(site.deployment, questions=0, interrupt_before=["pay"])
    thread = str(first.thread_id)

    def forked_as(run):
        ended(reruns.fork(first.thread_id, first.checkpoint_id, str(run.pk)))
        return seen

    assert forked_as(failed(site.deployment, thread, "bob")) == [whole("bob")]
    failed(site.deployment, thread, "bob")
    assert forked_as(first) == [bare("ann")]


def test_a_copy_goes_on_with_its_users_identity_alone(site):
    original = paused(site.deployment).thread_id
    site.request("POST", f"{THREADS}{original}/do/copy/")
    assert keepers() == {original}

    run = ended(resume_run(Thread.objects.get(copied_from=original), "yes"))

    assert (seen, run.tenant) == ([bare("ann")], "ann")


def test_a_thread_of_an_unknown_maker_shares_its_user_with_no_other(site):
    threads = [site.thread(graph_id="refunds") for _ in range(2)]
    Thread.objects.update(made_by=UNKNOWN_MAKER)

    users = [as_its_user(x, None, {}).caller.user for x in Thread.objects.all()]

    assert len({user.identity for user in users}) == len(threads)


def test_after_thirty_days_only_the_identity_is_left(site):
    old, young = paused(site.deployment).thread_id, paused(site.deployment, "bob").thread_id
    cancel_run(never := start(site.deployment, "cat", str(old), input={}, after_seconds=3600))
    for rows, days in ((Thread.objects, 29), (Thread.objects.filter(pk=old), 2), (Run.objects, 31)):
        rows.update(kept_at=F("kept_at") - timedelta(days=days))
    Thread.objects.update(state_updated_at=never.created_at - timedelta(days=40))

    expire_kept_users(10)

    assert keepers() == {young}
    ended(resume_run(old, "yes"))
    assert seen == [bare("ann")]


@pytest.mark.parametrize("way", ["message", "edit", "deleted run", "erased user", "erased tenant"])
def test_nothing_is_kept_once_there_is_no_use_for_it(site, way):
    # The thread is Ada's, so it outlasts Ann's erasure.
    thread = site.thread()
    run = ended(start(site.deployment, "ann", thread, input={"questions": 1}))
    assert keepers() == {run.thread_id}

    match way:
        case "message":
            site.api.runs.wait(thread, "refunds", input={"questions": 0})
        case "edit":
            site.api.threads.update_state(thread, {"questions": 0}, as_node="pay")
        case "deleted run":
            run.delete()
        case "erased user":
            erase_user("ann")
        case "erased tenant":
            Run.objects.update(tenant="acme")
            erasure.erase(Belongings.of_tenant("acme"))

    assert keepers() == set()
    assert Thread.objects.filter(pk=thread).exists()


def test_what_is_kept_shows_nowhere(site):
    run = paused(site.deployment)
    thread = str(run.thread_id)
    cancel_run(start(site.deployment, "ann", thread, input={}, after_seconds=3600))
    assert len(keepers()) == 2

    call_command("dumpdata", stdout=(dump := StringIO()))
    export(Belongings.of_user("ann"), exported := BytesIO())
    shown = [
        *(site.api.threads.get(thread), site.api.runs.list(thread), site.deployment.logs()),
        *(site.page(THREADS, thread).text, site.page(RUNS, run.pk).text),
        *(site.request("POST", f"{THREADS}{thread}/do/export/").text, exported.getvalue()),
        dump.getvalue(),
    ]

    assert all(thread in str(x) for x in (dump.getvalue(), exported.getvalue()))
    assert [x for x in shown if MARKER in str(x)] == []
    assert columns_with_marker() == set()


def test_another_secret_key_leaves_the_wait_open_until_the_old_one_is_a_fallback(site):
    thread, old = paused(site.deployment).thread_id, settings.SECRET_KEY

    with override_settings(SECRET_KEY="another"):
        with pytest.raises(CannotOpen, match="SECRET_KEY_FALLBACKS"):
            resume_run(thread, "yes")
        assert (Run.objects.count(), Thread.objects.get().status) == (1, "interrupted")
        with override_settings(SECRET_KEY_FALLBACKS=[old]):
            ended(resume_run(thread, "yes"))

    assert seen == [whole("ann")]


@pytest.mark.parametrize("mode", ["cluster"])
def test_another_process_opens_what_a_worker_has_kept(serve, services_for, mode):
    client = serve("auth", **services_for(mode)).client(**bearer("ann", MARKER))
    straight, stopped = (client.threads.create()["thread_id"] for _ in range(2))
    request = {"input": {}, "context": {"openai_api_key": MARKER}}
    expected = client.runs.wait(straight, "whoami", **request)["answer"]["secrets"]
    client.runs.wait(stopped, "whoami", interrupt_before="*", **request)

    run = ended(resume_run(stopped, interrupt_before=[]))

    assert run.thread.values["answer"]["secrets"] == expected


def test_rekey_moves_what_is_kept_from_secret_key_to_the_projects_key(tmp_path):
    shared = {"DATABASE_URL": f"sqlite:///{tmp_path}/kept.sqlite3"}
    with project(tmp_path / "plain", SECRET_KEY="first", **shared) as deployment:
        thread = paused(deployment.start()).thread_id
    shared |= {"LANGGRAPH_AES_KEY": OLD_KEY, "SECRET_KEY": "second"}
    with project(tmp_path / "lost", **shared):
        assert "(not given): still needed, 1 value" in rekey()
    with project(tmp_path / "rekeying", SECRET_KEY_FALLBACKS="first", **shared):
        rekey()

    with project(tmp_path / "sealed", **shared) as deployment:
        deployment.start()
        ended(resume_run(thread, "yes"))

    assert seen == [whole("ann")]


def test_a_customers_data_key_seals_what_is_kept(tmp_path):
    with clinic(tmp_path, database_of("sqlite", None, tmp_path), WITH_HANDLERS) as server:
        client = server.client(**{"X-Encryption-Context": '{"tenant": "a"}'})
        thread = chat(client, "ask me", context={"api_key": MARKER})
        kept, config = Thread.objects.values_list("kept_secrets", "config").get()

        assert customer_of(kept) == customer_of(config) is not None
        submission = as_its_user(Thread.objects.get(pk=thread), Run.objects.get(), {})
        assert submission.spec.context == {"api_key": MARKER}


@pytest.mark.parametrize(
    ("host", "variables", "may_start"),
    [
        ("postgres", {}, False),
        ("postgres", {"SECRET_KEY": "shared"}, True),
        ("postgres", {"LANGGRAPH_AES_KEY": OLD_KEY}, True),
        ("postgres", {"AGENTSEEK_DEV": 1}, True),
        ("localhost", {}, True),
    ],
)
def test_a_database_on_another_machine_needs_a_given_key(tmp_path, host, variables, may_start):
    refusal = nullcontext() if may_start else pytest.raises(ConfigError, match="needs SECRET_KEY")
    with project(tmp_path, **variables), refusal:
        check_secret_key(host)


def test_a_user_is_kept_and_erased_by_the_statements_that_save_the_status(tmp_path):
    def writes(name, thread, **request):
        with statements() as made:
            ended(start(deployment, name, thread, **request))
        updates = [x for x in made if x.startswith("UPDATE") and '"kept_at" =' in x]
        return [(x.split()[1], '"status" =' in x) for x in updates]

    with project(tmp_path) as deployment:
        deployment.start()
        asking = writes("ann", thread := str(uuid4()), input={"questions": 1})
        answering = writes("ann", thread, command={"resume": "yes"})

    assert asking == answering == [("agentseek_runs_run", True), ("agentseek_threads_thread", True)]
