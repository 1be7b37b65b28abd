"""The admin's permission to export runs."""

from typing import Any

from django.apps import apps
from django.db import router

from runs.models import Run

EXPORT = "export_run"


def create_permission(using: str, **signal: Any) -> None:
    """After `migrate`, as Django creates the permissions that a model declares."""
    try:
        # `flush` sends the signal without the migrated state.
        permission = signal.get("apps", apps).get_model("auth", "Permission")
    except LookupError:
        return
    if router.allow_migrate_model(using, permission):
        kinds = permission.content_type.field.related_model.objects.db_manager(using)
        kinds.clear_cache()
        permission.objects.using(using).get_or_create(
            codename=EXPORT,
            content_type=kinds.get_for_model(Run),
            defaults={"name": "Can export runs"},
        )
