"""An ordinary Django project, set up for a laptop. AgentSeek's lines are marked."""

from pathlib import Path

import agentseek

BASE_DIR = Path(__file__).resolve().parent.parent
SECRET_KEY = "for-this-example-only"
DEBUG = True

INSTALLED_APPS = [
    "daphne",  # Makes `runserver` serve ASGI.
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    *agentseek.APPS,  # AgentSeek
    "desk",
]

# AgentSeek
AGENTSEEK = {
    "CONFIG": {
        "graphs": {"support": "desk.agent:graph"},
        "auth": {"path": "desk.access:auth"},
    },
}

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": BASE_DIR / "db.sqlite3",
        # AgentSeek: runs write while views do.
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "init_command": "PRAGMA journal_mode=WAL"},
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

ASGI_APPLICATION = "helpdesk.asgi.application"
ROOT_URLCONF = "helpdesk.urls"
STATIC_URL = "static/"
LOGIN_REDIRECT_URL = "/"
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
