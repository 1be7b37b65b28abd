"""The store's items. Looking at one here does not renew its time to live."""

from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, QueryDict

from agentseek.console.actions import DELETE, Action, Caution, Done
from agentseek.console.base import ConsoleAdmin
from agentseek.console.lists import period_filter
from agentseek.console.markup import tree, when
from agentseek.store.models import Item, items


def delete(item: Item, form: QueryDict) -> Done:
    items().filter(pk=item.pk).erase()
    return Done("Deleted the item.")


def _before_deleting(chosen: Sequence[Item]) -> Caution:
    return Caution("Graphs will no longer find what was stored.")


class ItemAdmin(ConsoleAdmin):
    list_display = ("key", "namespace", "updated", "expires")
    list_filter = (period_filter("updated_at", "last change"),)
    ordering = ("-updated_at",)
    sortable_by = ("updated",)
    search_fields = ("key",)
    search_help_text = "The start of a namespace, as in users.ada, or a whole key."
    large_columns = ("value", "comparable", "path")
    when_empty = "What graphs and clients put in the store appears here."
    offers = {DELETE: Action("Delete", "delete_item", delete, True, _before_deleting)}

    @admin.display(ordering="updated_at")
    def updated(self, item: Item) -> str:
        return when(item.updated_at)

    def expires(self, item: Item) -> str:
        return when(item.expires_at)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Item]:
        return items().live()

    def matching(self, term: str) -> Q:
        return Q(namespace__startswith=term) | Q(key=term)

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
        return {"facts": facts, "main": {"Value": tree(row.value, 4)}}
