import json
from io import StringIO

from django.core.management import call_command


def exported(*arguments):
    """The command's lines, by the runs' ids, in the file's order."""
    call_command("exportruns", *map(str, arguments), stdout=(out := StringIO()), stderr=StringIO())
    return {x["run_id"]: x for x in map(json.loads, out.getvalue().splitlines())}


def turns(thread):
    """A thread's lines, oldest first."""
    return list(exported("--thread", thread).values())[::-1]


def said(messages):
    return [(x["role"], x["content"]) for x in messages]
