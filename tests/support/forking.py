"""Starting a Python program from an interpreter that has already imported the large libraries.

Importing them is most of what a start costs, and the tests start hundreds of processes. Each is
still a process of its own, which imports all of AgentSeek and can be signalled and killed.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys

_LIBRARIES = [
    *("langchain_core.language_models.fake_chat_models", "langgraph.graph", "langgraph.prebuilt"),
    *("langgraph_sdk", "langsmith.run_helpers", "psycopg", "redis.asyncio", "celery.app.base"),
    *("django.contrib.admin", "django.core.management", "django.db.migrations"),
    *("twisted.internet.asyncioreactor", "twisted.web.http", "starlette.applications", "filelock"),
]
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([*_LIBRARIES, __name__])


class Fork(_context.Process):
    """`python -P -m module ...` or `python script ...`, with the methods of a `Popen`."""

    def __init__(self, arguments, folder, environment, log_file):
        super().__init__(target=_run, args=(arguments, folder, environment, log_file))
        self.start()

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        if self.exitcode is None:
            raise subprocess.TimeoutExpired(self.name, timeout)
        return self.exitcode

    def send_signal(self, number):
        if self.exitcode is None:
            os.kill(self.pid, number)


def _run(arguments, folder, environment, log_file):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with log_file.open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    if arguments[:2] == ["-P", "-m"]:
        sys.argv = arguments[2:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path = arguments, [str(folder), *sys.path]
        runpy.run_path(sys.argv[0], run_name="__main__")
