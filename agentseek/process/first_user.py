"""The admin user that `dev` makes at its first start."""

import os
import secrets
import shlex
import shutil
import sys
from pathlib import Path

from django.contrib.auth import get_user_model
from django.db import connections


def greet_first_user() -> str:
    """How to sign in. The password is shown this once, and kept nowhere but as a hash."""
    users, password = get_user_model().objects, secrets.token_urlsafe(12)
    try:
        if not users.exists():
            users.create_superuser("admin", password=password)
            return f"\nSign in to the admin as admin, with the password {password}\n"
        return f"\nTo set a new admin password: {_command('changepassword', 'admin')}\n"
    finally:
        connections.close_all()


def _command(*arguments: str) -> str:
    """The command as it must be typed here. A virtual environment may be in use but not active."""
    found = shutil.which("agentseek-api")
    is_ours = found and Path(found).parent == Path(sys.executable).parent
    program = ["agentseek-api"] if is_ours else [sys.executable, "-m", "agentseek"]
    config = os.environ.get("AGENTSEEK_CONFIG")
    return shlex.join([*program, *arguments, *(["--config", config] if config else [])])
