"""Real AgentSeek processes, serving a copy of a project from a temporary folder."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx
from langgraph_sdk import get_client
from langgraph_sdk.client import SyncLangGraphClient

from agentseek.core.config.file import VARIABLES as OUR_VARIABLES
from agentseek.core.config.licensed import VARIABLES as LICENSED_VARIABLES
from tests.support.forking import Fork
from tests.support.services import eventually, free_port

PROJECTS = Path(__file__).parents[1] / "projects"
COMMAND = [sys.executable, "-P", "-m", "agentseek"]
VARIABLES = {*OUR_VARIABLES, *LICENSED_VARIABLES}
_FOREIGN = re.compile(r"AGENTSEEK_(?!TEST_)|DJANGO_|LANGSMITH_|LANGCHAIN_|LANGGRAPH_|OTEL_")
# Taken now, since an in-process server later adds its own variables to this process.
_ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in VARIABLES and not _FOREIGN.match(k)}


def clean_environment(**variables):
    """The tests' own environment, without whatever would configure a server or trace it."""
    return _ENVIRONMENT | {name: str(value) for name, value in variables.items()}


def _transport(**options):
    # The servers speak plain HTTP, and loading certificates would cost more than most tests do.
    return httpx.HTTPTransport(verify=False, **options)


class Process:
    """A `serve`, `dev` or `runworker`. What it prints is in `log()`."""

    def __init__(self, command, folder, environment, log_file, url=None, forks=False):
        self.log_file, self.url = log_file, url
        with log_file.open("wb") as output:
            if forks and command[0] == sys.executable:
                self.popen = Fork(command[1:], folder, environment, log_file)
            else:
                self.popen = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
        self.pid = self.popen.pid

    def log(self):
        return self.log_file.read_text(errors="replace")

    def wait_for(self, text, times=1, patience=120):
        def has_printed():
            is_alive = self.popen.poll() is None
            if self.log().count(text) >= times:
                return True
            assert is_alive, f"it ended before printing {text!r}:\n{self.log()}"
            return False

        eventually(has_printed, patience=patience)
        return self

    def ready(self):
        return self.wait_for("AgentSeek is serving" if self.url else " is ready for ")

    def signal(self, number):
        self.popen.send_signal(number)

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.popen.terminate()
        return self.popen.wait(60)

    def kill(self):
        if self.popen.poll() is None:
            # A fork may not have made its group yet.
            self.popen.kill()
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()


class Deployment:
    """A project's folder and its processes. Use it in a `with`, which kills them all.

    `project` names a folder of tests/projects to copy. `config` is laid over its langgraph.json,
    `files` are written beside it, and the other keywords are environment variables.

    Its processes are forks: see `tests.support.forking`. With `forks=False` they are started as a
    user's are, for a test of what a library reads as it is imported, or of time or memory.
    """

    def __init__(self, folder, project=None, config=None, files=None, forks=True, **variables):
        self.folder, self.processes, self.forks = Path(folder), [], forks
        self.environment = clean_environment(**variables)
        if forks:
            # A supervisor's processes are no forks, and so are slow to start.
            self.environment.setdefault("WORKER_PROCESSES", "0")
        self.folder.mkdir(parents=True, exist_ok=True)
        if project:
            shutil.copytree(PROJECTS / project, self.folder, dirs_exist_ok=True)
        for name, text in (files or {}).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        if config is not None:
            file = self.folder / "langgraph.json"
            file.write_text(
                json.dumps((json.loads(file.read_text()) if file.exists() else {}) | config)
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()

    def spawn(self, command, url=None, **variables):
        log_file = self.folder / f"process-{len(self.processes)}.log"
        self.processes.append(self._start(command, log_file, url, variables))
        return self.processes[-1]

    def _start(self, command, log_file, url, variables):
        environment = self.environment | {name: str(x) for name, x in variables.items()}
        return Process(command, self.folder, environment, log_file, url, self.forks)

    def serve(self, *arguments, port=None, command="serve", wait=True, **variables):
        """Start a server. It becomes the one that `url`, `client()` and `http()` talk to."""
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        address = ["--host", "127.0.0.1", "-p", str(self.port)]
        self.server = self.spawn([*COMMAND, command, *address, *arguments], self.url, **variables)
        return self.server.ready() if wait else self.server

    def worker(self, *arguments, wait=True, **variables):
        process = self.spawn([*COMMAND, "runworker", *arguments], **variables)
        return process.ready() if wait else process

    def start(self, workers=1):
        """A server, and with REDIS_URL this many workers."""
        count = workers if "REDIS_URL" in self.environment else 0
        started = [self.serve(wait=False), *(self.worker(wait=False) for _ in range(count))]
        for process in started:
            process.ready()
        return self

    def run(self, command, **variables):
        """Run a command to its end. Both of its outputs are in `stdout`."""
        with NamedTemporaryFile() as output:
            process = self._start(command, Path(output.name), None, variables)
            try:
                return subprocess.CompletedProcess(command, process.popen.wait(280), process.log())
            finally:
                process.kill()

    def command(self, *arguments, **variables):
        return self.run([*COMMAND, *arguments], **variables)

    def shell(self, code):
        """Run Python with the project's Django set up, and return what it printed."""
        done = self.command("shell", "--no-imports", "-c", code)
        assert done.returncode == 0, done.stdout
        return done.stdout.strip()

    def logs(self):
        return "\n".join(process.log() for process in self.processes)

    def client(self, **headers):
        return SyncLangGraphClient(self.http(transport=_transport(retries=5), **headers))

    def async_client(self, **headers):
        return get_client(url=self.url, api_key=None, headers=headers, timeout=60)

    def http(self, transport=None, **headers):
        transport = transport or _transport()
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, transport=transport)
