"""What holds for all of the pages."""

from contextvars import ContextVar
from unittest.mock import patch
from uuid import uuid4

import pytest
from django.db.backends.utils import CursorWrapper
from django.test import Client

from tests.console.support import (
    ADA,
    ASSISTANTS,
    CRONS,
    INBOX,
    LISTS,
    RUNS,
    THREADS,
    rows_of,
    say,
)

SECRET, MARKUP = "sk-never-shown", "<script>alert(1)</script>"


def add_one_of_everything(site):
    """With a credential and some markup wherever a client can put them."""
    bag = {"api_key": SECRET, "nested": [{"password": SECRET}], MARKUP: MARKUP}
    api, hook = site.api, f"{site.deployment.url}/{SECRET}?key={SECRET}"
    assistant = api.assistants.create("support", name=MARKUP, context=bag, metadata=bag)
    assistant = assistant["assistant_id"]
    api.assistants.update(assistant, context=bag | {"api_key": f"{SECRET}-2"}, description=MARKUP)
    options = {"context": bag, "metadata": bag, "webhook": hook}
    thread, _ = site.ran(assistant, say(f"{MARKUP} A-1 \0"), site.thread(**bag), **options)
    waiting = api.runs.create(site.thread(), assistant, input=bag, after_seconds=3600, **options)
    cron = api.crons.create(assistant, schedule="0 0 29 2 *", input=bag, **options)["cron_id"]
    api.store.put_item([MARKUP], uuid4().hex, bag)
    return thread, [
        f"{THREADS}{thread}/timeline/",
        f"{THREADS}{thread}/live/",
        f"{THREADS}{waiting['thread_id']}/change/",
        f"{RUNS}{waiting['run_id']}/change/",
        f"{ASSISTANTS}{assistant}/change/",
        f"{CRONS}{cron}/change/",
    ]


@pytest.fixture(scope="module")
def crowded(site):
    """A thread, and the addresses of every kind of page."""
    thread, paths = add_one_of_everything(site)
    rows = [f"{kind}{key}/change/" for kind in LISTS for key in rows_of(site.get(kind))[:3]]
    assert all(any(row.startswith(kind) for row in rows) for kind in LISTS)
    return thread, ["", INBOX, *LISTS, *paths, *rows]


@pytest.mark.slow
def test_no_page_shows_a_credential_or_obeys_markup(site, crowded):
    thread, paths = crowded
    pages = {path: site.get(path).text for path in paths}
    export = site.request("POST", f"{THREADS}{thread}/do/export/").text

    for path, text in pages.items():
        assert not [x for x in (SECRET, ADA, MARKUP) if x in text], path
    assert "&lt;script&gt;" in pages[f"{THREADS}{thread}/change/"]
    assert "[hidden]" in export
    assert SECRET not in export
    assert ADA not in export


def test_a_search_or_a_filter_cannot_spell_out_a_credential(site, crowded):
    for query in (f"api_key={SECRET}", SECRET[:-1]):
        assert rows_of(site.get(f"{THREADS}?q={query}")) == []
    assert site.request("GET", f"{THREADS}?metadata__api_key__startswith=sk").status_code == 400


@pytest.mark.slow
def test_a_viewer_sees_every_page_and_no_action(site, crowded):
    for path in crowded[1]:
        text = site.get(path, "viewer").text
        assert "/do/" not in text, path
        assert 'name="action"' not in text, path


def test_serve_makes_no_user(site):
    assert "admin" not in site.sessions


@pytest.mark.slow
def test_staff_without_permissions_see_nothing(site, crowded):
    assert "have permission to view" in site.get("", "nobody").text
    for path in crowded[1][1:]:
        assert site.request("GET", path, "nobody").status_code == 403, path


@pytest.mark.slow
def test_not_even_a_superuser_can_add_or_edit_a_row(site, crowded):
    edits = [path for path in crowded[1] if path.endswith("/change/")]
    deletions = [x.replace("/change/", "/delete/") for x in edits if "_checkpoints/" in x]
    for path in [*edits, *deletions, *(f"{kind}add/" for kind in LISTS)]:
        assert site.request("POST", path, data={"post": "yes"}).status_code == 403, path


@pytest.mark.slow
def test_nonsense_in_an_address_is_no_server_error(site, crowded):
    queries = ("p=0", "p=99999999999999999999", "q=%00", "q=a=%00", "q==", "within=x", "graph=%00")
    queries += ("o=99", "thread=x", "created_at__gte=x", 'q=a="\\ud800"', "status__exact=%00")
    paths = [f"{kind}?{query}" for kind in (THREADS, RUNS) for query in queries]
    paths += [f"{kind}{key}/change/" for kind in LISTS for key in ("%00", "9" * 30)]
    paths += [f"{THREADS}{crowded[0]}/{x}/?before=%00-1" for x in ("change", "timeline")]

    for path in paths:
        assert site.request("GET", path).status_code < 500, path


def queries_of(site, path):
    """On whichever connection. The context tells the page's from the server's background work."""
    client, count, execute = Client(), ContextVar("count"), CursorWrapper.execute
    client.cookies["agentseek_session"] = site.sessions["root"]
    client.get(f"/admin/{path}")

    def counted(cursor, *arguments):
        count.get([]).append(1)
        return execute(cursor, *arguments)

    count.set([])
    with patch.object(CursorWrapper, "execute", counted):
        assert client.get(f"/admin/{path}").status_code == 200
    return len(count.get())


@pytest.mark.slow
def test_query_counts_do_not_grow_with_the_rows(site, crowded):
    thread, _ = site.ran("support", say("Hello"))
    paths = ["", INBOX, *LISTS, f"{THREADS}{thread}/change/", f"{THREADS}{thread}/timeline/"]

    def counts():
        return [queries_of(site, path) for path in paths]

    before = counts()
    for _ in range(3):
        add_one_of_everything(site)
        site.ran("support", say("Hello"), thread)

    # One more is allowed: a list counts its rows once it has a second page.
    for path, few, many in zip(paths, before, counts(), strict=True):
        assert 0 < many <= few + 1, path
