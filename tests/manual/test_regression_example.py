"""The manual's regression test, on a real export."""

import subprocess
import sys
from io import StringIO

import pytest
from django.core.management import call_command

from runs.models import Run
from tests.console.support import say
from tests.manual.pages import ROOT, code_in, section
from tests.support.server import clean_environment

pytestmark = pytest.mark.processes
EXAMPLE = ROOT / "examples" / "regression"
# Both in one process, since importing LangChain is most of the time.
BEFORE_AND_AFTER = """
import pathlib, sys, pytest
def outcome():
    code = pytest.main(["-q", "--tb=line", "-p", "no:cacheprovider"])
    del sys.modules["shop"], sys.modules["test_regressions"]
    return int(code)
before, shop = outcome(), pathlib.Path("shop.py")
shop.write_text(shop.read_text().replace(" Check the order before a refund.", ""))
print("exit codes", before, outcome())
"""


def test_the_example_passes_on_the_agent_as_it_is_and_fails_on_a_changed_one(serve):
    text = section("docs/datasets.md", "A regression test")
    [command], [code] = code_in(text, "sh"), code_in(text, "python")
    assert code == (EXAMPLE / "test_regressions.py").read_text()
    files = {name: (EXAMPLE / name).read_text() for name in ("shop.py", "test_regressions.py")}
    server = serve(config={"graphs": {"shop": "./shop.py:agent"}}, files=files)
    thread = (client := server.client()).threads.create()["thread_id"]
    for said in ("Hello", "Where is A-1?", "Refund it"):
        client.runs.wait(thread, "shop", input=say(said))
    for run in Run.objects.all():
        run.feedback.create(key="thumbs", score=1)
    [export] = [x.split()[1:] for x in command.splitlines() if x.startswith("agentseek-api")]
    call_command(*export[:-1], server.folder / export[-1], stderr=StringIO())

    printed = subprocess.run(
        [sys.executable, "-c", BEFORE_AND_AFTER],
        cwd=server.folder,
        env=clean_environment() | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    ).stdout

    assert "3 passed in" in printed
    assert "1 failed, 2 passed in" in printed
    assert printed.endswith("exit codes 0 1\n")
