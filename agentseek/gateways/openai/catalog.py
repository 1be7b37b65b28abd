"""Assistants as OpenAI's models."""

from contextlib import suppress
from typing import Any

from agentseek.core.auth.access import Caller
from agentseek.core.config.project import project
from agentseek.core.errors import Invalid, NotFound
from agentseek.gateways.inputs import input_schema, takes_messages
from agentseek.gateways.openai.errors import ChatError
from assistants import service
from assistants.models import Assistant, graph_of_default
from assistants.schemas import AssistantSearch

# A client shows the whole list in one menu, and cannot ask for a second page.
_MOST_LISTED = 1000


async def listed(caller: Caller) -> list[Assistant]:
    """The graphs, which anyone may run, and then the other assistants that the caller may see."""
    others = await _search(caller)
    found = []
    for graph_id in project().graphs:
        with suppress(NotFound):
            found.append(await service.get_runnable(caller, graph_id))
    found += [x for x in others if not graph_of_default(x.pk)]
    return [x for x in found if takes_messages(await input_schema(caller, x))]


async def find(caller: Caller, model: str) -> Assistant:
    try:
        found = [await service.get_runnable(caller, model)]
    except (Invalid, NotFound):
        found = [x for x in await _search(caller, model) if x.name == model]
    if not found:
        raise ChatError(404, "model_not_found", f"There is no model {model!r}.", "model")
    if len(found) > 1:
        detail = f"Several assistants are named {model!r}. Give the id of one."
        raise ChatError(400, "ambiguous_model", detail, "model")
    if not takes_messages(await input_schema(caller, found[0])):
        detail = f"The graph {found[0].graph_id!r} takes no `messages`, so it cannot chat."
        raise ChatError(400, "model_not_supported", detail, "model")
    return found[0]


def as_json(assistant: Assistant) -> dict[str, Any]:
    return {
        "id": graph_of_default(assistant.pk) or str(assistant.pk),
        "object": "model",
        "created": int(assistant.created_at.timestamp()),
        "owned_by": "agentseek",
        # These two fields are not OpenAI's, but chat apps show them.
        "name": assistant.name,
        "description": assistant.description,
    }


async def _search(caller: Caller, name: str | None = None) -> list[Assistant]:
    query = AssistantSearch(name=name, limit=_MOST_LISTED, sort_order="asc")
    found = await service.search(caller, query)
    return [x for x in found[:_MOST_LISTED] if x.graph_id in project().graphs]
