"""Keeping AgentSeek's tables in a database of their own."""

from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import Model

from agentseek.core.config.options import options


def is_ours(app_label: str) -> bool:
    return app_label.startswith("agentseek_")


class DatabaseRouter:
    """Puts our tables, and no others, in the database that AGENTSEEK["DATABASE"] names."""

    def db_for_read(self, model: type[Model], **hints: Any) -> str | None:
        return options().database if is_ours(model._meta.app_label) else None

    db_for_write = db_for_read

    def allow_migrate(self, db: str, app_label: str, **hints: Any) -> bool | None:
        if is_ours(app_label):
            return db == options().database
        return False if db == options().database != DEFAULT_DB_ALIAS else None
