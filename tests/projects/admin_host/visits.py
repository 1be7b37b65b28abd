"""An operator's visit through Django's own handler. No process executes runs."""

import os
import re
from uuid import uuid4

from django.contrib.auth.models import Permission
from django.core.management import call_command
from django.test import Client
from helpdesk.models import Agent, Hold, Remark, Ticket

import agentseek

for alias in dict.fromkeys(("default", os.environ["ALIAS"])):
    call_command("migrate", database=alias, run_syncdb=True, verbosity=0)
call_command("check", fail_level="ERROR")
operator = Agent.objects.create(username="operator", is_staff=True)
withheld = ("delete_ticket", "delete_remark")
operator.user_permissions.set(Permission.objects.exclude(codename__in=withheld))
(client := Client()).force_login(operator)


def visit(path, form=None):
    page = client.get(path) if form is None else client.post(path, form, follow=True)
    assert page.status_code == 200, path
    return page.content.decode()


index = visit("/backoffice/")
assert "Site administration" in index
assert "Runs by hour" not in index
assert 'href="/backoffice/agentseek/overview/"' in index

for site in ("backoffice", "operations"):
    run = agentseek.start_run("echo", {"messages": ["hello"]}, thread=uuid4())
    run_page = f"/{site}/agentseek_runs/run/{run.pk}/"
    thread_page = f"/{site}/agentseek_threads/thread/{run.thread_id}/"

    overview = visit(f"/{site}/agentseek/overview/")
    assert "no run can start" in overview
    assert re.search(r'class="as-pending" style="height: \d+\.\d\d%"', overview)
    assert "Nothing is waiting" in visit(f"/{site}/agentseek/approvals/")
    assert "There is no live worker" in visit(f"{run_page}change/")
    assert f'href="{run_page}change/"' in visit(f"{thread_page}change/")
    assert "Cancelled the run" in visit(f"{run_page}do/cancel/", {})
    assert "Retried as run" in visit(f"{run_page}do/retry/", {})
    chosen = f"/{site}/agentseek_runs/run/%s?thread={run.thread_id}&worst=time"
    assert "Export 2 runs" in visit(chosen % "")
    assert len(client.post(chosen % "export/").getvalue().splitlines()) == 2
    assert "Copied to thread" in visit(f"{thread_page}do/copy/", {})
    assert "operator" in visit(f"{thread_page}history/").partition("change-history")[2]

    playground = f"/{site}/agentseek/playground/{(talk := uuid4())}/"
    visit(f"{playground}do/send/", {"mode": "message", "message": "Anyone there?"})
    assert "Anyone there?" in visit(playground)
    assert agentseek.Run.objects.get(thread=talk).spec.configurable["user_id"] == str(operator.pk)
    visit(f"{playground}do/stop/", {})
    agentseek.delete_thread(talk)

    if site == "backoffice" and os.environ["ALIAS"] == "default":
        ticket = Ticket.objects.create(thread_id=run.thread_id)
        assert "also delete tickets" in visit(f"{thread_page}delete/", {"post": "yes"})
        ticket.delete()
    if site == "operations" and os.environ["ALIAS"] == "default":
        Remark.objects.create(ticket=Ticket.objects.create(thread_id=run.thread_id))
        assert "also delete remarks" in visit(f"{thread_page}delete/", {"post": "yes"})
        held = agentseek.start_run("echo").thread_id
        Hold.objects.create(ticket=Ticket.objects.create(thread_id=held))
        threads = f"/{site}/agentseek_threads/thread/"
        assert "will be refused" in visit(f"{threads}{held}/delete/")
        both = {"action": "delete_selected", "_selected_action": [held, run.thread_id], "post": 1}
        assert "also delete remarks" in visit(threads, both)
        operator.user_permissions.add(Permission.objects.get(codename="delete_remark"))
        assert "<li>1 remark</li>" in visit(f"{thread_page}delete/")
    assert "Deleted thread" in visit(f"{thread_page}delete/", {"post": "yes"})
    assert not agentseek.Thread.objects.filter(pk=run.thread_id).exists()

print("The visit is over.")
