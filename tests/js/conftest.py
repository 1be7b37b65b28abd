import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.services import need


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    """Runs one of this folder's scripts beside its packages, and returns the JSON it prints."""
    if not shutil.which("npm"):
        need("Node", "apt-get install nodejs npm")
    folder = tmp_path_factory.mktemp("js") / "clients"
    shutil.copytree(Path(__file__).parent, folder, ignore=shutil.ignore_patterns("node_modules"))

    def run(*command, timeout):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=timeout)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("npm", "ci", "--prefer-offline", "--no-audit", "--ignore-scripts", timeout=200)
    return lambda script, *arguments: json.loads(run("node", script, *arguments, timeout=60))
