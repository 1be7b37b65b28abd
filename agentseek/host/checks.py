"""System checks that explain a wrong set-up in a host."""

import sys
from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.core.management import get_commands
from django.db import DEFAULT_DB_ALIAS, connections, router
from django.urls import NoReverseMatch, resolve
from django.utils.module_loading import import_string

from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.errors import ConfigError
from agentseek.host import wrapped
from agentseek.host.router import is_ours


def check_host(**_: Any) -> list[CheckMessage]:
    return setting_faults() or [*_database(), *_urls(), *_asgi(), *_auth(), *_commands()]


def setting_faults() -> list[CheckMessage]:
    """The faults with which the API cannot even be imported."""
    try:
        project()
    except ConfigError as error:
        hint = 'CONFIG is the path of a langgraph.json, or its keys: {"graphs": {...}}.'
        return [Error(f"The AGENTSEEK setting is wrong: {error}", hint, id="agentseek.E001")]
    return []


def _database() -> Iterator[CheckMessage]:
    if not settings.USE_TZ:
        yield Error("AgentSeek needs USE_TZ = True.", id="agentseek.E002")
    alias = options().database
    vendor = connections[alias].vendor if alias in connections else None
    if vendor not in ("postgresql", "sqlite"):
        message = f'AGENTSEEK["DATABASE"]: {alias!r} is no Postgres or SQLite entry of DATABASES.'
        yield Error(message, id="agentseek.E003")
        return
    ours = [model for model in apps.get_models() if is_ours(model._meta.app_label)]
    if {route(x) for x in ours for route in (router.db_for_read, router.db_for_write)} != {alias}:
        yield Error(
            f"AgentSeek's queries are not all routed to the database {alias!r}.",
            'Put "agentseek.DatabaseRouter" first in DATABASE_ROUTERS.',
            id="agentseek.E004",
        )
    links = [link for model in ours for link in model._meta.get_fields(include_hidden=True)]
    for link in links if alias != DEFAULT_DB_ALIAS else ():
        holder: Any = link.related_model
        if holder and holder not in ours and router.db_for_write(holder) != alias:
            yield Error(
                f"A foreign key cannot reach {link.model.__name__} in the database {alias!r}.",
                "Keep the id in a UUIDField, or use one database.",
                holder,
                "agentseek.E005",
            )
    if vendor == "sqlite" and not options().embedded:
        yield Error('AGENTSEEK["REDIS_URL"] needs Postgres, not SQLite.', id="agentseek.E006")
    mode = connections[alias].settings_dict["OPTIONS"].get("transaction_mode") or ""
    if vendor == "sqlite" and mode.upper() not in ("IMMEDIATE", "EXCLUSIVE"):
        yield Error(
            'With runs writing beside your views, SQLite would fail with "database is locked".',
            f'In DATABASES["{alias}"]["OPTIONS"], set "transaction_mode": "IMMEDIATE".',
            id="agentseek.E007",
        )


def _urls() -> Iterator[CheckMessage]:
    from agentseek.core.http.addresses import api_prefix

    try:
        prefix = api_prefix()
    except NoReverseMatch:
        hint = 'Add path("agents/", include("agentseek.urls")), with any fixed prefix.'
        yield Error("The URLconf does not include AgentSeek.", hint, id="agentseek.E008")
        return
    if "agentseek" not in (first := resolve(f"{prefix}/ok")).app_names:
        message = f"The URL pattern {first.route!r} hides AgentSeek's routes."
        yield Error(message, 'Move include("agentseek.urls") above it.', id="agentseek.E009")
    if project().http.mount_prefix.rstrip("/") not in ("", prefix):
        message = f"http.mount_prefix differs from where the URLconf includes the API, {prefix!r}."
        yield Error(message, "Remove http.mount_prefix.", id="agentseek.E010")


def _asgi() -> Iterator[CheckMessage]:
    if path := getattr(settings, "ASGI_APPLICATION", None):
        import_string(path)
        if not wrapped:
            hint = "In that module: application = agentseek.wrap_asgi(application)"
            yield Error(f"{path} does not serve AgentSeek's routes.", hint, id="agentseek.E011")


def _auth() -> Iterator[CheckMessage]:
    from agentseek.core.auth.access import project_auth

    try:
        auth = project_auth()
    except ConfigError as error:
        yield Error(str(error), id="agentseek.E012")
        return
    if auth is None and options().open_access:
        hint = 'Unless a gateway guards the API, remove AGENTSEEK["OPEN_ACCESS"].'
        yield Warning("Anyone who can reach the site may use the API.", hint, id="agentseek.W001")
    elif auth and options().dev and not settings.DEBUG:
        message = 'With AGENTSEEK["DEV"], Studio\'s header skips authentication on this machine.'
        yield Error(message, "Set it only together with DEBUG.", id="agentseek.E013")
    if auth is getattr(sys.modules.get("agentseek.host.sessions"), "session_auth", NotImplemented):
        if not apps.is_installed("django.contrib.auth"):
            yield Error("session_auth needs the app django.contrib.auth.", id="agentseek.E014")
        if project().auth.cache:
            message = "With auth.cache, session_auth would miss CSRF checks and sign-outs."
            yield Error(message, "Remove auth.cache.", id="agentseek.E015")


def _commands() -> Iterator[CheckMessage]:
    if not options().embedded and (other := get_commands()["runworker"]) != "agentseek":
        message = f"The `runworker` command of {other} hides AgentSeek's."
        yield Warning(message, f"List agentseek before {other}.", id="agentseek.W002")
