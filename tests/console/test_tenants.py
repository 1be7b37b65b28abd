from urllib.parse import urlencode

import pytest

from agentseek import set_limits
from runs.limits.models import Tenant
from tests.console.support import say, text_of
from tests.support.api import refused
from tests.support.services import eventually

TENANTS = "agentseek_runs/tenant/"


@pytest.mark.slow
def test_an_operator_changes_a_tenants_limits_and_suspends_it(site):
    page, thread = f"{TENANTS}?name=ada", site.thread()

    def post(user="change_tenant", **form):
        return site.request("POST", page, user, form)

    def create():
        return site.api.runs.create(thread, "report", input=say("hi"), after_seconds=3600)

    assert site.request("GET", TENANTS, "nobody").status_code == 403
    assert post("viewer", suspend="").status_code == 403
    assert "concurrent_runs: Input should be greater" in text_of(post(save="", concurrent_runs=0))
    assert "runs_per_minute 1" in text_of(post(save="", runs_per_minute=1, queued_runs=500))
    run = create()["run_id"]
    with refused(429, "runs_per_minute"):
        create()
    assert "It is suspended" in text_of(post(suspend=""))
    with refused(403, "suspended"):
        create()

    eventually(lambda: "1 by suspended" in text_of(site.get(TENANTS, "viewer")))
    assert " of 500 " in text_of(site.get(TENANTS, "viewer"))
    assert run in site.get("agentseek_runs/run/?tenant=ada&status__exact=pending").text
    site.api.runs.cancel(thread, run)
    post(resume="")
    post(save="")
    assert not Tenant.objects.exists()
    assert "Suspended the tenant" in text_of(site.get("agentseek/overview/"))


def test_a_tenants_name_stays_text(site):
    name = '<b>a&b</b>/?="'
    set_limits(name, queued_runs=1)

    pages = [site.get(f"{TENANTS}?{urlencode({key: name})}") for key in ("q", "name")]
    set_limits(name, queued_runs=None)

    for page in pages:
        assert "<b>" not in page.text
        assert f"{name} 0 0 of 1" in text_of(page)
