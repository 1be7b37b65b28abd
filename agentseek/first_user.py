"""The admin user that `dev` makes at its first start."""

import secrets

from django.contrib.auth import get_user_model
from django.db import connections

from agentseek.core.project import is_standalone


def greet_first_user() -> str:
    """How to sign in. The password is shown this once, and kept nowhere but as a hash."""
    if not is_standalone():
        return ""  # A Django project's users are its own business.
    users, password = get_user_model().objects, secrets.token_urlsafe(12)
    try:
        if not users.exists():
            users.create_superuser("admin", password=password)
            return f"\nSign in to the admin as admin, with the password {password}\n"
        return "\nTo set a new admin password: agentseek-api changepassword admin\n"
    finally:
        connections.close_all()
