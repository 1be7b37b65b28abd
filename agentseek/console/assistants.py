"""Assistants: the drawing of a graph, its schemas, and the versions."""

import re
from typing import Any

from asgiref.sync import async_to_sync
from django.db.models import Q
from django.http import HttpRequest, QueryDict

from agentseek.console.shared.actions import Action, Done
from agentseek.console.shared.base import ConsoleAdmin, column
from agentseek.console.shared.changes import changes
from agentseek.console.shared.drawing import lay_out
from agentseek.console.shared.lists import GraphFilter, id_search, metadata_search, number_in
from agentseek.console.shared.markup import anchor, clip, code, tree, when
from agentseek.console.shared.redaction import redacted
from agentseek.core.auth.access import SERVER
from agentseek.core.db.fields import same_json
from agentseek.core.encoding import column_text
from agentseek.core.errors import Invalid
from assistants import describe, service
from assistants.models import Assistant, AssistantVersion
from runs.models import Run

_VERSIONS_A_PAGE = 20


def roll_back(assistant: Assistant, form: QueryDict) -> Done:
    if not re.fullmatch("[0-9]{1,9}", version := form.get("version", "")):
        raise Invalid("Choose a version.")
    async_to_sync(service.set_latest)(SERVER, assistant.pk, int(version))
    return Done(f"Switched from version {assistant.version} to version {version}.")


class AssistantAdmin(ConsoleAdmin):
    list_display = ("name", "graph", "about", "current_version", "updated")
    graph = column("Graph", "graph_id")
    about = column("Description", "description", lambda text: clip(text or ""))
    current_version = column("Version", "version", int)
    updated = column("Updated", "updated_at", when)
    list_filter = (GraphFilter,)
    sortable_by = ()
    search_help_text = "A name, an id or its start, or key=value from the metadata."
    large_columns = ("config", "context", "metadata")
    when_empty = "Each graph gets an assistant when the server starts."
    body = "assistant"
    offers = {"rollback": Action("Roll back", "roll_back_assistant", roll_back)}

    def matching(self, term: str) -> Q:
        return Q(name__icontains=term) | id_search(term, "pk") | metadata_search(term)

    def heading(self, row: Assistant) -> str:
        return row.name

    def buttons(self, row: Assistant) -> list[str]:
        return []

    def describe(self, request: HttpRequest, row: Assistant) -> dict[str, Any]:
        facts = {
            "Id": code(row.pk),
            "Graph": row.graph_id,
            "Description": row.description,
            "Version": row.version,
            "Updated": when(row.updated_at),
            "Runs": anchor(self.list_url(Run, assistant=row.pk), "See all"),
        }
        shown = {name.title(): x for name, x in _definition(row).items() if isinstance(x, dict)}
        older = row.versions.filter(version__lte=number_in(request, "from", 10**9))
        versions = list(older.order_by("-version")[: _VERSIONS_A_PAGE + 1])
        return {
            "facts": facts,
            "sections": {name: tree(value) for name, value in shown.items() if value},
            "versions": _described(row, versions)[:_VERSIONS_A_PAGE],
            "older": versions[-1].version if len(versions) > _VERSIONS_A_PAGE else None,
            **_graph_of(row),
        }


def _described(assistant: Assistant, versions: list[AssistantVersion]) -> list[dict[str, Any]]:
    edited = assistant.versions.filter(version__in=[version.based_on for version in versions])
    bases: dict[int | None, AssistantVersion] = {base.version: base for base in edited}
    return [
        {"number": version.version, "created": when(version.created_at)}
        | (_changes(bases.get(version.based_on, earlier), earlier, version) if earlier else {})
        for version, earlier in zip(versions, [*versions[1:], None], strict=False)
    ]


def _changes(
    base: AssistantVersion, earlier: AssistantVersion, version: AssistantVersion
) -> dict[str, Any]:
    """The changes since `base`. Metadata is compared with `earlier`'s: no rollback alters it."""
    was = _definition(base) | {"metadata": redacted(earlier.metadata)}
    shown = list(changes(was, _definition(version)))
    is_same = same_json(base.definition() | {"metadata": earlier.metadata}, version.definition())
    note = "" if shown else "Nothing changed." if is_same else "Only hidden values changed."
    return {"changes": shown, "base": base.version, "note": note}


def _definition(version: Assistant | AssistantVersion) -> dict[str, Any]:
    """The definition without `configurable`, which only mirrors the context."""
    definition = redacted(version.definition())
    definition["config"].pop("configurable", None)
    return definition


def _graph_of(assistant: Assistant) -> dict[str, Any]:
    try:
        drawing = async_to_sync(describe.drawing)(SERVER, assistant)
        schemas = async_to_sync(describe.schemas)(SERVER, assistant)
    except Exception as error:
        # Drawing runs the project's reducers and edges on made-up values, which they may refuse.
        return {"notice": f"The graph cannot be drawn. {redacted(column_text(str(error)))}"}
    named = {x.title(): schemas[f"{x}_schema"] for x in ("input", "output", "state", "context")}
    trees = {name: tree(schema, 3) for name, schema in named.items() if schema}
    return {"drawing": lay_out(drawing), "schemas": trees}
