"""Real Postgres and Redis servers on free loopback ports, started by the tests themselves."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest
import redis


def need(what, how):
    """Skip for want of a program. In CI, where `.ci/run` installs them all, fail instead."""
    message = f"{what} is not installed. To get it: {how}"
    if os.environ.get("AGENTSEEK_TEST_ALL"):
        pytest.fail(message)
    pytest.skip(message)


def program(name, how):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or need(name, how)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(read, expected=True, patience=30):
    deadline, pause = time.monotonic() + patience, 0.003
    while (seen := read()) != expected:
        assert time.monotonic() < deadline, f"waited for {expected!r}, last saw {seen!r}"
        time.sleep(pause := min(2 * pause, 0.05))


def postgres_bin():
    """The folder of `initdb`: $POSTGRES_BIN, the one that CI installed, Debian's, or on PATH."""
    on_path = shutil.which("initdb")
    folders = [
        os.environ.get("POSTGRES_BIN"),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
        on_path and Path(on_path).resolve().parent,
    ]
    found = [Path(folder) for folder in folders if folder and Path(folder, "initdb").exists()]
    return found[0] if found else need("Postgres", "apt-get install postgresql")


def unprivileged():
    """Arguments for `subprocess`: Postgres and PgBouncer refuse to run as root."""
    return {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}


def scratch_folder():
    folder = Path(tempfile.mkdtemp(prefix="agentseek-test-"))
    if unprivileged():
        shutil.chown(folder, "nobody")
    return folder


class Postgres:
    def __init__(self, *options):
        self.options = options
        self.bin, self.port, self.folder = postgres_bin(), free_port(), scratch_folder()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}"
        init = [self.bin / "initdb", "-D", self.folder, "-U", "postgres", "-A", "trust"]
        init += ["-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(init, check=True, capture_output=True, **unprivileged())
        self.start()

    def start(self):
        command = [self.bin / "postgres", "-D", self.folder, "-p", str(self.port), "-k", ""]
        command += ["-h", "127.0.0.1", "-N", "300", *self.options]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **unprivileged())
        eventually(self.is_up)

    def is_up(self):
        try:
            psycopg.connect(f"{self.url}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def remove(self):
        # At once: a clean stop would first sync every test's database.
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder)


def as_plain_role(server_url):
    """A database whose owner may not create the `vector` extension."""
    name = f"test_{uuid4().hex}"
    with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{name}'")
        # A collation that orders text unlike Python, as most real databases have.
        collation = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'"
        connection.execute(f"CREATE DATABASE {name} OWNER {name} {collation}")
    return f"postgresql://{name}:{name}@{server_url.rpartition('@')[2]}/{name}"


def new_database(server_url):
    """The URL of a new, empty database."""
    name = f"test_{uuid4().hex}"
    with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server_url}/{name}"


class Redis:
    def __init__(self):
        self.program = program("redis-server", "apt-get install redis-server")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        command = [self.program, "--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        eventually(self.is_up)

    def is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def wipe(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()

    def stop(self):
        self.process.kill()
        self.process.wait()
