"""The pages inside a Django project that has its own admin sites, users and transactions."""

import sys

import pytest


@pytest.mark.parametrize("alias", ["default", "agents"])
def test_the_pages_join_a_projects_admin_and_leave_its_index_alone(deploy, alias):
    project = deploy("admin_host", ALIAS=alias, DJANGO_SETTINGS_MODULE="helpdesk.settings")

    done = project.run(
        [sys.executable, "-m", "django", "shell", "--no-imports", "-c", "import visits"]
    )

    assert "The visit is over." in done.stdout, done.stdout
