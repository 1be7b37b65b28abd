"""The keys that `createkey` has made."""

from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest, QueryDict

from agentseek.console.shared.actions import Action, Caution, Done
from agentseek.console.shared.base import ConsoleAdmin, column
from agentseek.console.shared.markup import badge, code, when
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.encoding import column_text
from agentseek.core.errors import Conflict
from runs.api_keys.models import ApiKey


def revoke(key: ApiKey, form: QueryDict) -> Done:
    if not ApiKey.objects.filter(pk=key.pk).revoke():
        raise Conflict("It has been revoked already.")
    return Done("Revoked the key.")


def before_revoking(keys: Sequence[ApiKey]) -> Caution:
    if project().auth.path or options().open_access:
        return Caution("That keeps nobody out: with `auth` or OPEN_ACCESS, no caller needs a key.")
    return Caution(
        "Other machines can no longer call with a revoked key. The runs and crons that it made "
        "go on: to hold those, suspend its tenant."
    )


class ApiKeyAdmin(ConsoleAdmin):
    list_display = ("name", "key", "state", "created")
    key = column("Key", "ending", lambda ending: code(f"…{ending}"))
    created = column("Created", "created_at", when, is_sortable=True)
    sortable_by = ("name", "created")
    search_help_text = "A part of a key's name, or a key's last four characters."
    when_empty = "Without auth, other machines need one. Make it with the command createkey."
    offers = {
        "revoke": Action("Revoke", "revoke_apikey", revoke, in_bulk=True, caution=before_revoking)
    }

    @admin.display(description="Status")
    def state(self, key: ApiKey) -> str:
        return badge("error", "Revoked") if key.revoked_at else badge("success", "Valid")

    def matching(self, term: str) -> Q:
        return Q(name__icontains=column_text(term)) | Q(ending=column_text(term))

    def heading(self, row: ApiKey) -> str:
        return f"API key {row}"

    def buttons(self, row: ApiKey) -> list[str]:
        return [] if row.revoked_at else ["revoke"]

    def describe(self, request: HttpRequest, row: ApiKey) -> dict[str, Any]:
        facts = {
            "Tenant": row.name,
            "Key": self.key(row),
            "Created": self.created(row),
            "Revoked": row.revoked_at and when(row.revoked_at),
        }
        return {"status": self.state(row), "facts": facts}
