"""Running a host project through its own manage.py and servers."""

import sys

import httpx
from langgraph_sdk import get_sync_client

from tests.support.services import eventually, free_port

MANAGE = [sys.executable, "manage.py"]


def manage(project, *arguments, status=0):
    done = project.run([*MANAGE, *arguments])
    assert done.returncode == status, done.stdout
    return done.stdout


def append(project, name, text):
    with (project.folder / name).open("a") as file:
        file.write(f"\n{text}\n")


def start(project, server, probe="/api/agents/notes", site="mysite"):
    port, module = str(free_port()), [sys.executable, "-m", server]
    command = {
        "daphne": [*module, "-p", port, f"{site}.asgi:application"],
        "uvicorn": [*module, "--port", port, f"{site}.asgi:application"],
        "serve": [*MANAGE, "serve", "--host", "127.0.0.1", "-p", port],
        "runserver": [*MANAGE, "runserver", "--noreload", port],
    }[server]
    project.url = f"http://127.0.0.1:{port}"
    process = project.spawn(command, project.url)

    def answers():
        assert process.popen.poll() is None, process.log()
        try:
            return bool(project.http().get(probe))
        except httpx.TransportError:
            return False

    eventually(answers, patience=120)
    return process


class Member:
    """A signed-in user of tests/projects/host."""

    def __init__(self, project, email):
        self.site = project.http()
        token = self.site.get(f"/sign-in/{email}").json()["token"]
        self.cookie = "; ".join(f"{name}={value}" for name, value in self.site.cookies.items())
        self.headers, url = (
            {"cookie": self.cookie, "x-csrftoken": token},
            f"{project.url}/api/agents",
        )
        self.sdk = get_sync_client(url=url, api_key=None, headers=self.headers, timeout=60)

    def call(self, name, **given):
        return self.site.post(f"/call/{name}", json=given).raise_for_status().json()

    def join(self, run):
        return self.sdk.runs.join(run["thread_id"], run["run_id"])

    def wait_for_note(self, text):
        eventually(lambda: text in self.site.get("/api/agents/notes").json(), patience=60)
