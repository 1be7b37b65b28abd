"""Starting a Python program from an interpreter that has already imported the large libraries.

Importing them is most of what a start costs, and the tests start hundreds of processes. Each is
still a process of its own, which imports all of AgentSeek and can be signalled and killed.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys

forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(["tests.support.libraries", __name__])
# Taken now, since an in-process server later adds its project's folder.
_PATH = [*sys.path]


class Fork(forks.Process):
    """`python [-P] -m module`, `python -c code` or `python script`, with the look of a `Popen`."""

    def __init__(self, arguments, folder, environment, log_file):
        super().__init__(target=_run, args=(arguments, folder, environment, log_file, _PATH))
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


def _run(arguments, folder, environment, log_file, path):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with log_file.open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.path[:] = [*filter(None, environment.get("PYTHONPATH", "").split(os.pathsep)), *path]
    if arguments[0] == "-P":
        del arguments[0]
    else:
        sys.path.insert(0, str(folder))
    match arguments:
        case ["-m", *rest]:
            sys.argv = rest
            runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            exec(code, {"__name__": "__main__"})
        case _:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")
