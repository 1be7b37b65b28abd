"""The list of assistants, an assistant's page, and the page that edits one."""

import json
from functools import lru_cache
from typing import Any

from asgiref.sync import async_to_sync
from django.core.exceptions import PermissionDenied
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern

from agentseek.console.assistants import editor, versions
from agentseek.console.assistants.comparison import comparison
from agentseek.console.shared.actions import Action
from agentseek.console.shared.base import ConsoleAdmin, column
from agentseek.console.shared.drawing import lay_out
from agentseek.console.shared.lists import GraphFilter, id_search, metadata_search, number_in
from agentseek.console.shared.markup import anchor, clip, code, tree, when
from agentseek.console.shared.redaction import redacted
from agentseek.core.auth.access import SERVER
from agentseek.core.encoding import column_text, dumps
from agentseek.core.encryption.errors import CannotOpen
from agentseek.core.errors import NotFound
from assistants import describe
from assistants.models import Assistant
from runs.models import Run


class AssistantAdmin(ConsoleAdmin):
    list_display = ("name", "graph", "about", "version_in_use", "updated")
    graph = column("Graph", "graph_id")
    about = column("Description", "description", lambda text: clip(text or ""))
    updated = column("Updated", "updated_at", when)
    list_filter = (GraphFilter,)
    sortable_by = ()
    search_help_text = "A name, an id or its start, or key=value from the metadata."
    large_columns = ("config", "context", "metadata")
    when_empty = "Each graph gets an assistant when the server starts."
    body = "assistant"
    offers = {
        "rollback": Action("Roll back", "roll_back_assistant", versions.use),
        "rollout": Action("Roll out", "roll_back_assistant", versions.roll_out),
        "save": Action("Save", "change_assistant", editor.save),
    }

    def version_in_use(self, row: Assistant) -> str:
        if rollout := row.rollout:
            return f"{row.version}, and {rollout.version} for {rollout.percent:g}% of threads"
        return str(row.version)

    def matching(self, term: str) -> Q:
        return Q(name__icontains=term) | id_search(term, "pk") | metadata_search(term)

    def heading(self, row: Assistant) -> str:
        return row.name

    def buttons(self, row: Assistant) -> list[str]:
        return []

    def routes(self) -> list[URLPattern]:
        return [self.route("<object_id>/edit/", self.edit_view, "edit"), *super().routes()]

    def describe(self, request: HttpRequest, row: Assistant) -> dict[str, Any]:
        facts = {
            "Id": code(row.pk),
            "Graph": row.graph_id,
            "Description": row.description,
            "Version": self.version_in_use(row),
            "Updated": when(row.updated_at),
            "Runs": anchor(self.list_url(Run, assistant=row.pk), "See all"),
        }
        definition = versions.shown_definition(row)
        shown = {name.title(): x for name, x in definition.items() if isinstance(x, dict)}
        return {
            "facts": facts,
            "sections": {name: tree(value) for name, value in shown.items() if value},
            "comparison": comparison(self, request, row),
            "edit_url": self.may(request, "save", row) and self.address(Assistant, "edit", row.pk),
            **versions.version_list(request, row),
            **_graph_of(row),
        }

    def edit_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if (row := self.visible(request, object_id)) is None:
            return self.gone(request, object_id)
        if not self.may(request, "save", row):
            raise PermissionDenied
        context = self.frame(request, row)
        try:
            base = row.at(number_in(request, "version", row.version))
            context |= {"body": "agentseek/assistant_editor.html", "back": self.url(row)}
            context |= editor.form_for(base, _context_schema(row))
        except NotFound:
            raise Http404 from None
        except CannotOpen as error:
            context |= {"body": "agentseek/facts.html", "problem": str(error)}
        return self.render(request, "row", context)


def _context_schema(assistant: Assistant) -> dict[str, Any] | None:
    try:
        return async_to_sync(describe.schemas)(SERVER, assistant)["context_schema"]
    except Exception:
        # A factory that fails may be mended by this very edit.
        return None


@lru_cache(maxsize=32)
def _schema_tree(schema: bytes) -> str:
    """The schemas of a chat's messages are large, and took most of the page's time."""
    return tree(json.loads(schema), 3)


def _graph_of(assistant: Assistant) -> dict[str, Any]:
    try:
        drawing = async_to_sync(describe.drawing)(SERVER, assistant)
        schemas = async_to_sync(describe.schemas)(SERVER, assistant)
    except Exception as error:
        # Drawing runs the project's reducers and edges on made-up values, which they may refuse.
        return {"notice": f"The graph cannot be drawn. {redacted(column_text(str(error)))}"}
    named = {x.title(): schemas[f"{x}_schema"] for x in ("input", "output", "state", "context")}
    trees = {name: _schema_tree(dumps(schema)) for name, schema in named.items() if schema}
    return {"drawing": lay_out(drawing), "schemas": trees}
