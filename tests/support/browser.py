"""A real Chromium that talks to nothing but the pages it is sent to."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.services import program

ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def chromium():
    path = shutil.which("chromium-browser") or program("chromium", "apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=ARGUMENTS)
