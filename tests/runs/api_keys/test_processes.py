"""`createkey` as a user runs it: stand-alone, in the image's steps, and in a Django project."""

import re
import shlex
from pathlib import Path

import pytest

from tests.host.support import MANAGE, append, manage, start
from tests.manual.pages import code_in, section, text_of
from tests.process.support import refusal
from tests.runs.api_keys.support import AFAR, with_key

SETTINGS = "mysite/settings.py"
WITHOUT_AUTH = 'del AGENTSEEK["CONFIG"]["auth"]\nALLOWED_HOSTS += ["agents.example", "testserver"]'
TEST = """
from django.test import TestCase
from agentseek.testing import client

class Tests(TestCase):
    def test_the_client_needs_no_key(self):
        self.assertEqual(client().threads.create()["status"], "idle")
"""


def key_in(printed):
    [key] = re.findall(r"^agentseek_\w+$", printed, re.MULTILINE)
    return key


def test_the_manuals_command_for_compose_gives_a_key_that_passes_verify(deploy, mode, services_for):
    """Docker's published port makes a caller on the host look like one on another machine."""
    [steps] = code_in(section("docs/deployment.md", "The image"), "sh")
    [command] = re.findall(r"docker compose exec web agentseek-api (.*)", steps)
    project = deploy(**services_for(mode))
    project.command("init")

    key = key_in(project.command(*shlex.split(command)).stdout)
    project.start()

    assert project.http(**AFAR).post("/threads").status_code == 401
    assert project.http(**with_key(key)).post("/threads").status_code == 200
    done = project.command("verify", project.url, LANGGRAPH_API_KEY=key)
    assert "All 4 checks passed" in done.stdout
    usage = project.http().post("/usage/search", json={"group_by": ["tenant"]}).json()
    assert [row["tenant"] for row in usage] == [command.split()[-1]]
    assert key not in project.logs()


def test_the_images_volumes_are_the_data_folders_of_the_demo_and_of_a_project():
    image = text_of("Dockerfile")
    [derived] = code_in(section("docs/deployment.md", "The image"), "dockerfile")
    folders = re.findall(r"^WORKDIR (.*)", image + derived, re.MULTILINE)
    [volumes] = re.findall(r"^VOLUME \[(.*)\]", image, re.MULTILINE)
    [made] = re.findall(r"^USER agentseek$.* mkdir -m 700 (.*?)\nVOLUME", image, re.M | re.S)

    wanted = [Path(folder, ".agentseek") for folder in folders]
    assert [Path(x) for x in re.findall('"(.*?)"', volumes)] == wanted
    assert [Path(folders[0], x) for x in made.split()] == wanted


def test_a_value_of_open_access_that_is_no_boolean_stops_the_start(deploy):
    assert "OPEN_ACCESS" in refusal(deploy("manual", OPEN_ACCESS="maybe").command("check"))


@pytest.mark.parametrize("server", ["uvicorn", "daphne"])
def test_inside_a_django_project_another_machine_needs_a_key_too(deploy, server):
    project = deploy("host", OPEN_ACCESS="true")
    append(project, SETTINGS, WITHOUT_AUTH)
    assert "needs migrations" in refusal(project.run([*MANAGE, "createkey", "shop"]))
    manage(project, "migrate")
    key = key_in(manage(project, "createkey", "shop"))
    process = start(project, server)

    def answer(**headers):
        return project.http(**headers).post("/api/agents/threads")

    assert answer().status_code == answer(**with_key(key)).status_code == 200
    assert answer(**{"x-forwarded-for": "127.0.0.1"}).status_code == 200
    assert answer(**AFAR).status_code == answer(host="agents.example").status_code == 401
    assert "manage.py createkey" in answer(**AFAR).json()["detail"]
    assert project.http(**AFAR).get("/api/agents/notes").status_code == 200

    process.stop()
    append(project, SETTINGS, 'AGENTSEEK["OPEN_ACCESS"] = True')
    start(project, server)
    assert answer(**AFAR).status_code == 200


def test_a_projects_own_tests_need_no_key(deploy):
    project = deploy("host", files={"shop/tests.py": TEST})
    append(project, SETTINGS, WITHOUT_AUTH)

    assert "Ran 1 test" in manage(project, "test", "shop")
