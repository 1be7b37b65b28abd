"""The source of an earlier release, from the checkout's history."""

import io
import subprocess
import tarfile
from pathlib import Path

from agentseek.core.config.imports import OUR_PACKAGES
from tests.support.services import need, program

ROOT = Path(__file__).parents[2]
FORMAT_1 = "6dddc90"
FORMAT_2 = "8990a44"


def source_of(commit, folder):
    """Unpack it, and return the folder. As PYTHONPATH, it goes before the installed checkout."""
    command = [program("git", "apt-get install git"), "archive", commit, *OUR_PACKAGES]
    done = subprocess.run(command, cwd=ROOT, capture_output=True)
    if done.returncode:
        need(f"Commit {commit}", "git fetch --unshallow")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return folder
