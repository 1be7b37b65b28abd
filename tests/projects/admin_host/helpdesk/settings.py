"""A Django project with its own users and admin sites. ALIAS names the database of our tables."""

import os
from pathlib import Path

import agentseek
from agentseek.core.db.urls import sqlite_settings

BASE_DIR = Path(__file__).resolve().parent.parent
SECRET_KEY, ALLOWED_HOSTS = "tests", ["testserver"]
ROOT_URLCONF, STATIC_URL = "helpdesk.urls", "/static/"
AUTH_USER_MODEL, DEFAULT_AUTO_FIELD = "helpdesk.Agent", "django.db.models.BigAutoField"
TIME_ZONE, USE_THOUSAND_SEPARATOR = "Asia/Kolkata", True
_CONTRIB = ("admin", "auth", "contenttypes", "sessions", "messages")
INSTALLED_APPS = [*(f"django.contrib.{name}" for name in _CONTRIB), *agentseek.APPS, "helpdesk"]
MIGRATION_MODULES = dict.fromkeys(_CONTRIB)
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
_PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": _PROCESSORS},
    }
]
AGENTSEEK = {
    "CONFIG": {"graphs": {"echo": "helpdesk.graph:graph"}},
    "DATABASE": os.environ["ALIAS"],
}
DATABASES = {
    alias: sqlite_settings(BASE_DIR / f"{alias}.sqlite3") | {"ATOMIC_REQUESTS": True}
    for alias in ("default", os.environ["ALIAS"])
}
DATABASE_ROUTERS = ["agentseek.DatabaseRouter"]
