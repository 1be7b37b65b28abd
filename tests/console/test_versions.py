"""Editing, rolling out and comparing an assistant's versions."""

import html
import re
from uuid import UUID

import pytest
from django.contrib.auth.models import User

import agentseek
from assistants.models import Assistant
from runs.comparison.groups import count_score
from runs.models import Run
from tests.console.support import ASSISTANTS, Site, plain, rows_of, say, text_of
from tests.runs.comparison.support import desk
from tests.runs.tracing.support import graph_of
from tests.support.in_process import InProcess


def reply(state):
    return {"messages": [("ai", "Hello")]}


@pytest.fixture(scope="module")
def site(database, services_for, tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("versions"), {"auth": {"path": "./access.py:auth"}}
    graphs, variables = {"desk": desk, "other": graph_of(reply)}, services_for(database)
    with InProcess(folder, "admin", config, graphs=graphs, **variables) as served:
        yield Site(served.start())
        assert "Internal Server Error" not in served.logs(), served.logs()


def cells(page, label):
    """The text and the link of each cell in the first row with this label."""
    rows = re.findall(r'<th scope="row">(.*?)</th>(.*?)</tr>', page.text, re.DOTALL)
    row = next(row for heading, row in rows if plain(heading) == label)
    return [
        (plain(cell), html.unescape("".join(re.findall('href="/admin/([^"]*)"', cell))))
        for cell in re.findall("<td>(.*?)</td>", row, re.DOTALL)
    ]


def texts(page, label):
    return [text for text, _ in cells(page, label)]


def editor(site, key, version=1):
    """The form's fields, as a browser would send them."""
    page = site.get(f"{ASSISTANTS}{key}/edit/?version={version}").text
    areas = re.findall(r'<textarea name="([^"]*)"[^>]*>\n?(.*?)</textarea>', page, re.DOTALL)
    areas += re.findall(r'<input type="hidden" name="(default-[^"]*)" value="([^"]*)"', page)
    fields = {name: re.sub("\r?\n", "\r\n", html.unescape(text)) for name, text in areas}
    return fields | {"version": version}


def test_a_worse_prompt_is_rolled_out_loses_and_is_taken_back(site):
    key = str(UUID(int=1))
    site.api.assistants.create("desk", context={"prompt": "Be kind."}, assistant_id=key)
    form = editor(site, key) | {"text-prompt": "Refuse, and be thorough."}
    assert "Saved version 2" in text_of(
        site.act(ASSISTANTS, key, "save", "change_assistant", **form)
    )
    site.ran(key, say("Before the rollout"))
    page = site.act(ASSISTANTS, key, "rollout", "roll_back_assistant", version=2, percent=50)
    assert "Version 2 goes to 50% of threads" in text_of(page)
    assert "No run has ended in this period" in text_of(page)

    threads = [str(UUID(int=n)) for n in range(30)]
    chats = [{"thread_id": x, "assistant_id": key, "input": say("Hi")} for x in threads]
    site.api.runs.create_batch([chat | {"if_not_exists": "create"} for chat in chats])
    for thread in threads:
        is_helpful = site.settled(thread)["values"]["messages"][-1]["content"] != "No."
        count_score(run := Run.objects.get(thread=thread), "<b>thumbs</b>", None, is_helpful)
        count_score(run, "stars", None, 2 + UUID(thread).int % 3)

    page = site.page(ASSISTANTS, key)
    kind, curt = map(int, texts(page, "Runs"))
    assert kind + curt == 30
    first, second = texts(page, "Score <b>thumbs</b>")
    assert re.fullmatch(rf"100% {kind} of {kind} · [\d.]+% to 100%", first)
    assert re.fullmatch(rf"0% Worse 0 of {curt} · 0% to [\d.]+%", second)
    assert "may be chance" in texts(page, "Score stars")[1]
    assert texts(page, "Cost for a run")[1].startswith("$0.000054 Worse")
    assert texts(page, "Rejected approvals") == ["—", "—"]
    for label in ("Runs", "Median time", "p95 time", "Cost for a run"):
        listed = rows_of(site.get(cells(page, label)[1][1]))
        assert len(listed) == curt
        assert {run.assistant_version for run in Run.objects.filter(pk__in=listed)} == {2}
    for label in ("Failures", "Stops"):
        assert rows_of(site.get(cells(page, label)[1][1])) == []

    turned = site.get(f"{ASSISTANTS}{key}/change/?period=week&assistant_version=2")
    assert texts(turned, "Runs") == [str(kind + 1), str(curt)]
    assert "Better" in texts(turned, "Score <b>thumbs</b>")[0]
    assert len(rows_of(site.get(cells(turned, "Runs")[0][1]))) == kind + 1

    page = site.act(ASSISTANTS, key, "rollout", "roll_back_assistant", version=2, percent=0)
    assert "Every thread gets version 1" in text_of(page)
    assert site.api.assistants.get(key)["rollout"] is None


def test_versions_of_the_code_are_compared_too(site):
    key = site.api.assistants.create("desk")["assistant_id"]
    site.ran(key, say("Hi"))
    assert "the same version of the graph's code" in text_of(site.page(ASSISTANTS, key))
    site.api.assistants.update(key, graph_id="other")
    _, run = site.ran(key, say("Hi"))

    table = site.page(ASSISTANTS, key).text.partition('id="as-graph_version"')[2]
    links = re.findall(r'href="/admin/([^"]*graph_version=\w+)"', table)
    assert rows_of(site.get(html.unescape(links[1]))) == [run]


def test_figures_need_the_permissions_of_runs_and_of_costs(site):
    key = site.api.assistants.create("desk")["assistant_id"]
    site.ran(key, say("Hi"))
    permissions = User.objects.get(username="cancel_run").user_permissions

    permissions.remove(permissions.get(codename="view_dailyusage"))
    shown = text_of(site.page(ASSISTANTS, key, "cancel_run"))
    assert ("Failures" in shown, "$" in shown.partition("Versions")[0]) == (True, False)
    permissions.remove(permissions.get(codename="view_run"))
    assert "Failures" not in text_of(site.page(ASSISTANTS, key, "cancel_run"))
    assert site.request("GET", f"{ASSISTANTS}{key}/edit/", "viewer").status_code == 403


def test_an_edit_changes_only_what_was_edited(site):
    context = {"prompt": "\n  Be <kind>.\r\n\n", "api_key": "sk-hidden", "limit": 3, "note": ""}
    made = site.api.assistants.create("desk", {"tags": ["a"]}, context=context, name="Desk")
    form = editor(site, key := made["assistant_id"])
    assert "sk-hidden" not in str(form)

    def saved(**changes):
        page = site.request("POST", f"{ASSISTANTS}{key}/do/save/", data=form | changes)
        return text_of(page), site.api.assistants.get_versions(key)[0]

    assert "the same as version 1" in saved()[0]
    assert "must be a JSON object" in saved(context="[]")[0]
    assert "given twice" in saved(context='{"prompt": "Again"}')[0]
    assert "recursion_limit" in saved(config='{"recursion_limit": 0}')[0]
    _, version = saved(context='{"limit": 4}')
    assert (version["version"], version["context"]) == (2, context | {"limit": 4})
    assert (version["name"], version["config"]["tags"]) == ("Desk", ["a"])
    _, version = saved(**{"text-prompt": ""})
    assert version["context"] == {"api_key": "sk-hidden", "limit": 3, "note": ""}
    assert Assistant.objects.get(pk=key).version == 1


def test_the_graphs_default_prompt_is_there_to_edit_and_stays_the_graphs_until_then(site):
    form = editor(site, key := site.api.assistants.create("desk")["assistant_id"])
    assert form["text-prompt"] == "Be kind."
    for changes in ({"name": "Renamed"}, {"text-prompt": "Be kind. Be brief.\r\n"}):
        site.request("POST", f"{ASSISTANTS}{key}/do/save/", data=form | changes)

    contexts = [version["context"] for version in site.api.assistants.get_versions(key)]
    assert contexts == [{"prompt": "Be kind. Be brief.\n"}, {}, {}]


def test_junk_keys_do_not_hide_thumbs_and_an_operator_deletes_a_wild_score(site):
    key = site.api.assistants.create("desk")["assistant_id"]
    _, run = site.ran(key, say("Hi"))
    for name in (*(f"junk-{n}" for n in range(20)), "thumbs"):
        agentseek.give_feedback(run, name, 1)
    wild = agentseek.give_feedback(run, "junk-0", 10**9, user="mallory")["feedback_id"]
    page = site.page(ASSISTANTS, key)
    assert texts(page, "Score thumbs") == ["100% 1 of 1"]
    assert "junk-9" in text_of(site.get(f"{ASSISTANTS}{key}/change/?scores_from=20"))

    site.act("agentseek_runs/feedback/", wild, "delete", "delete_feedback", post="yes")
    assert texts(site.page(ASSISTANTS, key), "Score junk-0") == ["100% 1 of 1"]
