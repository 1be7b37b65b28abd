"""Django's settings for the stand-alone server, from `langgraph.json` and the environment."""

import logging
import os
import secrets

from filelock import FileLock

from agentseek.core.config import licensed
from agentseek.core.config.file import apply_env, config_file, load_config
from agentseek.core.config.options import Options, parse_options
from agentseek.core.config.project import LOCAL_DATABASE, chosen_project, data_folder, use_project
from agentseek.core.db.urls import database_settings, sqlite_settings
from agentseek.core.errors import ConfigError
from agentseek.host import APPS


def _variable(name: str) -> str:
    return _stand_ins[name][1] if name in _stand_ins else os.environ.get(name, "").strip()


def _listed(name: str) -> list[str]:
    return [entry.strip() for entry in _variable(name).split(",") if entry.strip()]


def _kept_secret_key() -> str:
    file = data_folder(BASE_DIR) / "secret_key"
    with FileLock(f"{file}.lock"):
        if not file.exists():
            file.touch(mode=0o600)
            file.write_text(secrets.token_urlsafe(50))
        return file.read_text().strip()


# For a variable of ours that is not set: the name and the value of the licensed server's.
_stand_ins: dict[str, tuple[str, str]] = {}
_dev = _variable("AGENTSEEK_DEV") == "1"
_file = config_file(_variable("AGENTSEEK_CONFIG") or ".")
# Commands such as `init` and `help` work where there is no project, and leave nothing behind.
_config = chosen_project() or (load_config(_file) if _file.exists() else None)
if _config:
    apply_env(_config)
    _stand_ins = licensed.stand_ins(_config, _dev)
    _config = licensed.with_http_variables(_config)
    use_project(_config)
_sources = {ours: name for ours, (name, _) in _stand_ins.items()}

BASE_DIR = _config.folder if _config else _file.parent
_option_names = {name.upper() for name in Options.model_fields} - {"CONFIG", "DATABASE", "DEV"}
AGENTSEEK = {
    "CONFIG": _file,
    "DEV": _dev,
    **{name: _variable(name) for name in _option_names if _variable(name)},
}

if _dev:
    # An edit restarts the server, and nobody wants to wait for a step to end.
    AGENTSEEK.setdefault("DRAIN_SECONDS", 1)

if _url := _variable("DATABASE_URL"):
    try:
        DATABASES = {"default": database_settings(_url, BASE_DIR)}
    except ConfigError as error:
        raise ConfigError(f"{_sources.get('DATABASE_URL', 'DATABASE_URL')}: {error}") from None
    _local = BASE_DIR / LOCAL_DATABASE
    if _config and "DATABASE_URL" in _sources and DATABASES["default"]["NAME"] != str(_local):
        licensed.refuse_two_databases(_config, _sources["DATABASE_URL"], _local)
elif _config:
    DATABASES = {"default": sqlite_settings(data_folder(BASE_DIR) / LOCAL_DATABASE.name)}

parse_options(AGENTSEEK, _sources)
if "REDIS_URL" in AGENTSEEK and _config and "sqlite" in DATABASES["default"]["ENGINE"]:
    _name = _sources.get("REDIS_URL", "REDIS_URL")
    raise ConfigError(f"{_name} needs Postgres. Set DATABASE_URL to one, or unset {_name}.")

SECRET_KEY = _variable("SECRET_KEY") or (_kept_secret_key() if _config else secrets.token_hex())
SECRET_KEY_FALLBACKS = _listed("SECRET_KEY_FALLBACKS")
DEBUG = False
ALLOWED_HOSTS = _listed("ALLOWED_HOSTS") or (
    [".localhost", "127.0.0.1", "[::1]"] if _dev else ["*"]
)
CSRF_TRUSTED_ORIGINS = _listed("CSRF_TRUSTED_ORIGINS")
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")

INSTALLED_APPS = [
    *APPS,
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "ninja",
]
# The middleware serves the admin alone. API requests never reach it: see `agentseek.web`.
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "agentseek.site_urls"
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
_prefix = _config.http.mount_prefix.rstrip("/") if _config else ""
STATIC_URL = f"{_prefix}/admin/static/"
# Cookies ignore ports, so the usual name would sign users out of another Django on this host.
SESSION_COOKIE_NAME = "agentseek_session"
WHITENOISE_USE_FINDERS = True
USE_I18N = False
TIME_ZONE = "UTC"

_level = _variable("LOG_LEVEL").upper() or "INFO"
if _level not in logging.getLevelNamesMapping():
    raise ConfigError(f"LOG_LEVEL: expected DEBUG, INFO, WARNING or ERROR, not {_level!r}")
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "filters": {"context": {"()": "agentseek.core.logs.ContextFilter"}},
    "formatters": {
        "plain": {
            "class": "agentseek.core.logs.Formatter",
            "format": "%(asctime)s %(levelname)s %(name)s%(context)s %(message)s",
        }
    },
    "handlers": {
        "stderr": {"class": "logging.StreamHandler", "formatter": "plain", "filters": ["context"]}
    },
    "root": {"handlers": ["stderr"], "level": _level},
    "loggers": {
        name: {"level": "WARNING", "handlers": []}
        for name in ("celery", "daphne", "django", "filelock", "httpx", "watchfiles")
    },
}
