import socket
import sys
from importlib.metadata import version

import pytest

from agentseek.core.config.file import VARIABLES
from tests.process.support import ANYWHERE, SMALL, ask, refusal
from tests.support.services import free_port


@pytest.mark.parametrize("command", ["serve", "dev"])
def test_without_a_project_init_is_suggested_and_nothing_is_written(deploy, command):
    empty = deploy()

    assert "agentseek-api init" in refusal(empty.command(command, *ANYWHERE))
    assert list(empty.folder.iterdir()) == []


@pytest.mark.parametrize("asked", ["--version", "version"])
def test_the_version_is_our_own(deploy, asked):
    assert deploy().command(asked).stdout.strip() == version("agentseek-django")


def test_a_worker_without_redis_says_what_to_set(deploy):
    assert "set REDIS_URL" in refusal(deploy(files=SMALL).command("runworker"))


@pytest.mark.parametrize(
    ("files", "saying"),
    [
        (
            {"graph.py": "\nimport nothing_at_all"},
            ["graphs.g", 'graph.py", line 2', "nothing_at_all"],
        ),
        ({"graph.py": "graph = 5"}, ["graphs.g", "it is int, not a graph"]),
        ({"graph.py": "import runs", "runs.py": ""}, ["runs.py has the name of a package"]),
    ],
    ids=["import", "type", "clash"],
)
def test_a_bad_graph_stops_the_start_with_its_cause(deploy, files, saying):
    printed = refusal(deploy(files=SMALL | files).command("serve", *ANYWHERE))

    assert all(part in printed for part in ["langgraph.json", *saying]), printed


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("N_WORKERS", "many"),
        ("LOG_LEVEL", "loud"),
        ("REDIS_URL", "127.0.0.1"),
        ("REDIS_URL", "redis://127.0.0.1:0"),
        ("DATABASE_URL", "nonsense"),
        ("LANGGRAPH_CONFIG", '{"g": {"configurable": 5}}'),
    ],
)
def test_a_bad_variable_stops_the_start_by_name(deploy, name, value):
    assert name in refusal(deploy(files=SMALL, **{name: value}).command("serve", *ANYWHERE))


def test_a_taken_port_is_named(deploy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = deploy(files=SMALL).command("serve", HOST="127.0.0.1", PORT=port)

    assert f"Cannot listen on 127.0.0.1:{port}" in refusal(done)


def test_commands_share_the_database_of_the_project_that_config_names(deploy):
    """With every variable blank, and from another folder."""
    files = {f"app/{name}": text for name, text in SMALL.items()}
    project = deploy(files=files, **dict.fromkeys(VARIABLES, ""))
    config = ["--config", "app/langgraph.json"]
    done = project.command("serve", *config, "--no-migrate", *ANYWHERE)
    assert "needs migrations" in refusal(done)

    assert project.command("migrate", *config).returncode == 0
    user = ["--no-input", "--username", "ada", "--email", "ada@example.com"]
    project.command("createsuperuser", *config, *user, DJANGO_SUPERUSER_PASSWORD="a long secret")
    project.serve(*config, "--no-migrate")

    assert ask(project)["said"] == "first"
    with project.http() as http:
        form = {"csrfmiddlewaretoken": http.get("/admin/login/").cookies["csrftoken"]}
        form |= {"username": "ada", "password": "a long secret"}
        assert http.post("/admin/login/", data=form).status_code == 302
    assert not (project.folder / ".agentseek").exists()
    assert (project.folder / "app/.agentseek/secret_key").stat().st_mode & 0o077 == 0


def test_processes_that_start_at_once_migrate_once(deploy, mode, services_for):
    project = deploy(files=SMALL, **services_for(mode))
    start_other = project.worker if mode == "cluster" else project.serve

    for process in [start_other(wait=False), start_other(wait=False), project.serve(wait=False)]:
        process.ready()

    assert ask(project)["said"] == "first"
    with project.client() as client:
        assert [found["version"] for found in client.assistants.search()] == [1]
    assert "Traceback" not in project.logs()


def test_the_library_serves_a_folder_until_it_is_stopped(deploy):
    project, port = deploy(), free_port()
    folder = deploy(files=SMALL | {".env": f"HOST=127.0.0.1\nPORT={port}\nWORD=hello"}).folder
    script = f"""
from agentseek import apply_env, load_config, run_server
config = load_config({str(folder)!r})
apply_env(config, {str(folder)!r})
run_server(config)
"""
    project.url = f"http://127.0.0.1:{port}"
    server = project.spawn([sys.executable, "-c", script], project.url, AGENTSEEK_DEV=0).ready()

    assert ask(project, "g", "WORD") == {"said": "first", "variables": {"WORD": "hello"}}
    assert all(f"{project.url}{path}\n" in server.log() for path in ("", "/docs", "/admin/"))
    assert "password" not in server.log()
    assert server.stop() == 0
