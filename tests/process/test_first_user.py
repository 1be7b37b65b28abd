"""What `dev` says about signing in to the admin."""

import shlex
import sys

from agentseek.process.serve import greet_first_user


def test_the_hint_about_a_lost_password_needs_nothing_on_the_path(serve, monkeypatch):
    serve("admin")
    monkeypatch.setenv("PATH", "")
    assert "with the password" in greet_first_user()

    command = shlex.split(greet_first_user().partition(": ")[2])

    assert command[:5] == [sys.executable, "-m", "agentseek", "changepassword", "admin"]
