"""The store's items. Looking at an item here does not renew its time to live."""

import json
from typing import Any

from django.contrib import messages
from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast
from django.http import HttpRequest, QueryDict

from agentseek.console.shared.actions import DELETE, Action, Caution, Done
from agentseek.console.shared.base import ConsoleAdmin, column
from agentseek.console.shared.lists import MOST_COUNTED, json_spellings, period_filter
from agentseek.console.shared.markup import tree, when
from agentseek.console.shared.redaction import redacted
from agentseek.core.encryption.project import project_keyring
from agentseek.store.models import Item, items

_BEFORE_DELETING = Caution("Graphs will no longer find what was stored.")


def delete(item: Item, form: QueryDict) -> Done:
    items().filter(pk=item.pk).erase()
    return Done("Deleted the item.")


def _shown_value(item: Item) -> Any:
    """An item's key, or the end of its namespace, is the name of its value."""
    value = item.value
    for name in (item.key, item.namespace.rpartition(".")[2]):
        [value] = redacted({name: value}).values()
    return value


def _showing(term: str) -> list[Any]:
    """The newest items in whose value the page shows this text. A hidden part is never found."""
    printed = items().live().alias(text=Cast("comparable", TextField()))
    parts = [("text__icontains", spelling[1:-1]) for spelling in json_spellings(term)]
    found = printed.filter(Q(*parts, _connector=Q.OR)).only("namespace", "key", "value")
    wanted = json.dumps(term, ensure_ascii=False)[1:-1].lower()
    return [
        item.pk
        for item in found.order_by("-updated_at")[: MOST_COUNTED + 1].iterator(chunk_size=50)
        if wanted in json.dumps(_shown_value(item), ensure_ascii=False).lower()
    ]


class ItemAdmin(ConsoleAdmin):
    list_display = ("key", "namespace", "updated", "expires")
    updated = column("Updated", "updated_at", when, is_sortable=True)
    expires = column("Expires", "expires_at", when)
    list_filter = (period_filter("updated_at", "last change"),)
    ordering = ("-updated_at",)
    sortable_by = ("updated",)
    search_help_text = "A part of a namespace, as in users.ada, of a key or of a value."
    large_columns = ("value", "comparable", "path")
    when_empty = "What graphs and clients put in the store appears here."
    offers = {DELETE: Action("Delete", "delete_item", delete, True, _BEFORE_DELETING)}

    def get_queryset(self, request: HttpRequest) -> QuerySet[Item]:
        return items().live()

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Item], search_term: str
    ) -> tuple[QuerySet[Item], bool]:
        if search_term.strip() and project_keyring().is_on:
            messages.warning(request, "Values are encrypted. Only names were searched.")
        return super().get_search_results(request, queryset, search_term)

    def matching(self, term: str) -> Q:
        return Q(namespace__icontains=term) | Q(key__icontains=term) | Q(pk__in=_showing(term))

    def heading(self, row: Item) -> str:
        return row.key

    def describe(self, request: HttpRequest, row: Item) -> dict[str, Any]:
        facts = {
            "Namespace": row.namespace,
            "Key": row.key,
            "Created": when(row.created_at),
            "Updated": when(row.updated_at),
            "Expires": row.expires_at and when(row.expires_at),
        }
        return {"facts": facts, "main": {"Value": tree(_shown_value(row), 4)}}
