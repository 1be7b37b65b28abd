"""The distribution, installed in an empty virtualenv outside the checkout."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from tests.support.services import free_port, need, program

ROOT = Path(__file__).parents[2]

# A cold cache has every dependency to download.
pytestmark = [pytest.mark.processes, pytest.mark.timeout(600), pytest.mark.xdist_group("install")]


def uv(*arguments):
    beside_python = Path(sys.executable).with_name("uv")
    found = beside_python if beside_python.exists() else program("uv", "pip install uv")
    done = subprocess.run([found, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT)
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture
def git_url():
    program("git", "apt-get install git")
    if not (ROOT / ".git").exists():
        need("This checkout's repository", "git clone")
    return f"git+{ROOT.as_uri()}"


def test_the_wheel_has_its_types_and_licence_and_only_our_packages(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        [licence] = [name for name in names if name.endswith(".dist-info/licenses/LICENSE")]
        assert archive.read(licence) == (ROOT / "LICENSE").read_bytes()
    assert "agentseek/py.typed" in names
    packages = {name.partition("/")[0] for name in names if ".dist-info/" not in name}
    assert packages == {"agentseek", "assistants", "checkpoints", "runs", "threads"}


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_a_fresh_install_runs_a_demo_and_styles_its_admin(source, request, tmp_path, deploy):
    programs = tmp_path / "venv/bin"
    uv("venv", "--python", sys.executable, programs.parent)
    uv("pip", "install", "--python", programs / "python", request.getfixturevalue(source))
    command, port = programs / "agentseek-api", free_port()
    url = f"http://127.0.0.1:{port}"
    project = deploy(PYTHONPATH="")

    init = project.spawn([command, "init"])
    assert init.popen.wait(120) == 0, init.log()
    server = project.spawn([command, "serve"], url, HOST="127.0.0.1", PORT=port).ready()

    client = get_sync_client(url=url, api_key=None)
    thread = client.threads.create()["thread_id"]
    assert "__interrupt__" in client.runs.wait(thread, "approval", input={"steps": []})
    answered = client.runs.wait(thread, "approval", command={"resume": "yes"})
    assert answered == {"steps": ["approved:yes", "finished"]}

    with httpx.Client(base_url=url, follow_redirects=True, timeout=60) as browser:
        pages = browser.get("/admin/").text + browser.get("/docs").text
        sheets = re.findall(r'href="([^"]+\.css)"', pages)
        assert "/admin/static/admin/css/base.css" in sheets
        for sheet in [*sheets, "/admin/static/agentseek/console.css"]:
            assert sheet.startswith("/admin/static/")
            assert browser.get(sheet).headers["content-type"].startswith("text/css"), sheet
    assert server.stop() == 0
    assert "Traceback" not in server.log()
