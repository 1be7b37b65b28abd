"""Every sealed value is bound to its row, whichever way it is written."""

import pytest
from django.core.management import call_command
from django.db.models import Subquery

from agentseek.core.db import sql
from agentseek.core.db.sealed_fields import update_row
from agentseek.core.encryption.errors import CannotOpen
from runs.models import Run
from tests.encryption.support import MARKER, WITH_KEY, chat, clinic, columns_with_marker
from threads.models import Thread


@pytest.fixture
def threads(tmp_path, database):
    with clinic(tmp_path, database, **WITH_KEY) as server:
        yield [Thread.objects.get(pk=chat(server.client(), MARKER)) for _ in range(2)]


def assert_bound(source, target):
    moved = Subquery(Thread.objects.filter(pk=source.pk).values("preview"))
    Thread.objects.filter(pk=target.pk).update(preview=moved)
    with pytest.raises(CannotOpen):
        _ = Thread.objects.get(pk=target.pk).preview


def test_a_write_that_names_no_row_is_refused(threads):
    one, _ = threads
    with pytest.raises(TypeError, match=r"thread\.preview"):
        Thread.objects.filter(pk=one.pk).update(preview="new")
    with pytest.raises(TypeError, match="encrypted for its row"):
        sql.update("default", Thread, {one.pk: {"preview": "new"}})

    assert Thread.objects.get(pk=one.pk).preview == one.preview


def test_an_update_of_a_row_is_sealed_for_it_and_leaves_no_readable_copy(threads):
    one, other = threads

    assert update_row(one, preview=MARKER, searchable_values={"said": MARKER})

    assert Thread.objects.get(pk=one.pk).preview == MARKER
    assert not columns_with_marker()
    assert_bound(one, other)


def test_a_fixture_loads_sealed_for_its_rows(threads, tmp_path):
    one, other = threads
    fixture = str(tmp_path / "rows.json")
    call_command("dumpdata", "agentseek_threads", "agentseek_runs.Run", output=fixture, verbosity=0)
    Thread.objects.update(preview="")

    call_command("loaddata", fixture, verbosity=0)

    loaded = Thread.objects.get(pk=one.pk)
    assert (loaded.preview, loaded.values) == (one.preview, one.values)
    assert MARKER in str(Run.objects.get(thread=one).kwargs)
    assert not columns_with_marker()
    assert_bound(one, other)
