"""A host with a user model, a Celery app and pages of its own. Tests append to this file."""

import os
from pathlib import Path

import dj_database_url

import agentseek

BASE_DIR = Path(__file__).resolve().parent.parent
SECRET_KEY = "tests"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF, ASGI_APPLICATION = "mysite.urls", "mysite.asgi.application"
AUTH_USER_MODEL = "shop.Member"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "Asia/Tokyo"
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    *agentseek.APPS,
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "mysite.urls.csrf_cookie",
]
AGENTSEEK = {
    "CONFIG": {
        "graphs": {name: f"shop.graphs:{name}" for name in ("notes", "asks", "idles", "slow")},
        "auth": {"path": "agentseek:session_auth"},
        "http": {"app": "shop.graphs:app"},
        "env": {"GREETING": "hello"},
    },
    "REDIS_URL": os.environ.get("REDIS_URL"),
    "CELERY_QUEUE": os.environ.get("CELERY_QUEUE", "agentseek"),
}


def sqlite(name):
    options = {"transaction_mode": "IMMEDIATE", "timeout": 30}
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / name, "OPTIONS": options}


_url = os.environ.get("DATABASE_URL")
DATABASES = {
    "default": dj_database_url.parse(_url, conn_max_age=None) if _url else sqlite("site.sqlite3")
}
DATABASES["default"]["ATOMIC_REQUESTS"] = True
