import json
from base64 import b64encode
from io import StringIO
from unittest.mock import patch

import pytest
from django.core.management import CommandError, call_command
from django.db import OperationalError

from runs.datasets.turns import TurnReader
from runs.models import Run
from tests.console.support import say
from tests.encryption.support import MARKER, WITH_HANDLERS, chat, clinic, database_of
from tests.runs.datasets.support import exported


def test_a_file_is_replaced_whole_or_not_at_all(client, thread, tmp_path):
    for text in ("one", "two\u2028\0"):
        client.runs.wait(thread, "agent", input=say(text))
    Run.objects.filter(thread=thread).latest("created_at").feedback.create(
        key="thumbs", score=0, comment="Wrong.\npassword: hunter22"
    )
    file, notes = tmp_path / "runs.jsonl", StringIO()

    call_command("exportruns", "--thread", thread, "--score", "thumbs", "-o", file, stderr=notes)

    [line] = map(json.loads, (whole := file.read_text()).splitlines())
    assert line["reply"] == "Re: two\u2028\0"
    assert [(x["score"], x["comment"]) for x in line["scores"]] == [
        (0, "Wrong.\npassword: [hidden]")
    ]
    assert notes.getvalue().startswith("Exported 1 run in the thread")
    assert file.stat().st_mode & 0o777 == 0o600
    for output in (["-o", file], []):
        outage = patch.object(TurnReader, "read", side_effect=OperationalError("It has gone."))
        with outage, pytest.raises(CommandError, match="The database cannot be used"):
            call_command("exportruns", "--thread", thread, *output, stdout=(printed := StringIO()))
        assert (list(tmp_path.iterdir()), file.read_text()) == ([file], whole)
        assert printed.getvalue() == ""
    assert len(exported("--search", thread, "--limit", 1)) == 1


def test_a_bad_option_is_named(server, tmp_path):
    refusals = {
        ("--status", "fine"): "--status cannot be 'fine'. It is one of: pending",
        ("--since", "May"): "--since cannot be 'May'",
        ("--score", ""): "It needs a value",
        ("--score-below", "1"): "--score-below needs --score",
        ("--graph", "\udc80"): "no run can have",
        ("--limit", "0"): "--limit",
        ("-o", tmp_path): "is not a file",
        ("-o", tmp_path / "no" / "file"): "cannot be written",
    }
    for arguments, message in refusals.items():
        with pytest.raises(CommandError, match=message):
            exported(*arguments)


def test_a_customer_whose_key_is_revoked_has_gaps_and_the_others_are_whole(request, tmp_path):
    database = database_of("sqlite", request, tmp_path)
    with clinic(tmp_path, database, WITH_HANDLERS) as server:
        for tenant in ("ann", "bob"):
            context = b64encode(json.dumps({"tenant": tenant}).encode()).decode()
            chat(server.client(**{"X-Encryption-Context": context}), MARKER)
    with clinic(tmp_path, database, WITH_HANDLERS, serves=False) as project:
        (project.folder / "revoked-ann").touch()
        bobs, anns = exported().values()

    assert (bobs["reply"], bobs["gaps"]) == (f"You said {MARKER}", [])
    assert (anns["input"], anns["reply"], anns["status"]) == (None, None, "success")
    assert "cannot be read" in anns["gaps"][0]
