"""A pytest plugin that tells the tests that start processes from those that do not.

`--quick` leaves the first kind out. Most of them are known by their fixtures or parameters, and
the others carry `@pytest.mark.processes`. One that lacks the mark is skipped as it starts its first
process, and is named in the summary. `@pytest.mark.slow` leaves out a long test that starts none.
Of a test with several cases, `--quick` runs the first.
"""

import subprocess
from multiprocessing.process import BaseProcess

import pytest

FIXTURES = {"deploy", "postgres_server", "redis_url"}
PARAMETERS = ("cluster", "postgres", "pgvector")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out process tests and slow ones")


def pytest_configure(config):
    config.addinivalue_line("markers", "processes: it starts a process, so --quick leaves it out")
    config.addinivalue_line("markers", "slow: it takes over 0.4 s, so --quick leaves it out")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = [value for value in values if isinstance(value, str)]
        if FIXTURES.intersection(item.fixturenames) or any(x in PARAMETERS for x in names):
            item.add_marker(pytest.mark.processes)
    if config.getoption("quick"):
        first_cases = {}
        for item in filter(_is_quick, items):
            first_cases.setdefault((item.path, item.originalname), item)
        kept = set(first_cases.values())
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = first_cases.values()


def _is_quick(item):
    return not (item.get_closest_marker("processes") or item.get_closest_marker("slow"))


@pytest.fixture(scope="session", autouse=True)
def _no_processes_if_quick(pytestconfig):
    def refuse(*_, **__):
        pytest.skip("It starts a process, so --quick cannot run it. Mark it `processes`.")

    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("quick"):
            patch.setattr(subprocess.Popen, "__init__", refuse)
            patch.setattr(BaseProcess, "start", refuse)
        yield
