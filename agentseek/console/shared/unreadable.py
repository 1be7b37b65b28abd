"""Rows that cannot be decrypted. One such row must not take a whole list down."""

from collections.abc import Iterable
from typing import Any

from django.contrib import messages
from django.db.models import Model
from django.http import HttpRequest

from agentseek.core.db.sealed_fields import SealedField, Unopened
from agentseek.core.encryption.errors import CannotOpen


def blank_unreadable(request: HttpRequest, rows: Iterable[Model]) -> None:
    """Blank each field that cannot be opened, with a warning. The rows must not be saved."""
    for row in rows:
        problem = None
        for field in (x for x in row._meta.fields if isinstance(x, SealedField)):
            try:
                if isinstance(row.__dict__.get(field.attname), Unopened):
                    getattr(row, field.attname)
            except CannotOpen as error:
                setattr(row, field.attname, field.get_default())
                problem = error
        if problem:
            warn_unreadable(request, row, problem)


def warn_unreadable(request: HttpRequest, row: Any, error: CannotOpen) -> None:
    messages.warning(request, f"The {row._meta.verbose_name} {row.pk} cannot be read. {error}")
