"""What a caller can do with assistants. Each function asks the auth handlers first."""

from copy import deepcopy
from typing import Any
from uuid import UUID, uuid4

from django.db.models import Q

from agentseek.core.auth.access import Caller
from agentseek.core.auth.refusals import checked_json, rechecking
from agentseek.core.config.project import project
from agentseek.core.db.bridge import db
from agentseek.core.errors import Conflict, Forbidden, Invalid
from agentseek.core.http.responses import ordering, page_of
from agentseek.core.http.schemas import stamped_metadata, validated
from assistants.graphs import check_graph_id
from assistants.models import (
    Assistant,
    AssistantQuerySet,
    AssistantVersion,
    default_assistant_id,
    graph_of_default,
    mirrored,
)
from assistants.rollouts import Rollout
from assistants.schemas import (
    AssistantCreate,
    AssistantFilter,
    AssistantPatch,
    AssistantSearch,
    RolloutIn,
    VersionSearch,
    context_of,
)


def assistant_id_of(reference: str | UUID) -> UUID:
    """A graph's id stands for its default assistant."""
    if reference in project().graphs:
        return default_assistant_id(str(reference))
    try:
        return UUID(str(reference))
    except ValueError:
        known = ", ".join(project().graphs)
        raise Invalid(f"{reference!r} is neither a UUID nor one of the graphs: {known}.") from None


async def readable(caller: Caller, assistant_id: UUID) -> Q:
    value = {"assistant_id": assistant_id, "metadata": {}}
    return await caller.authorize("assistants", "read", value)


async def runnable(caller: Caller, assistant_id: UUID) -> Q:
    """The filter for running an assistant. Anyone may run a default one: it has no owner."""
    if caller.user is None or graph_of_default(assistant_id):
        return Q()
    return await readable(caller, assistant_id)


async def get(caller: Caller, assistant_id: UUID) -> Assistant:
    allowed = await readable(caller, assistant_id)
    return await db(Assistant.objects.seen_through(allowed).find, assistant_id)


async def changeable(caller: Caller, action: str, value: dict[str, Any]) -> Q:
    """The filter for updating or deleting the assistant that `value` names."""
    if graph_of_default(value["assistant_id"]) and caller.reaches_only_own("assistants", action):
        raise Forbidden(
            "Everyone runs a graph's default assistant, so changing it needs a handler: "
            f"@auth.on.assistants.{action}. Or create an assistant of your own."
        )
    return await caller.authorize("assistants", action, value)


async def get_runnable(caller: Caller, reference: str) -> Assistant:
    assistant_id = assistant_id_of(reference)
    allowed = await runnable(caller, assistant_id)
    return await db(Assistant.objects.filter(allowed).find, assistant_id)


async def create(caller: Caller, body: AssistantCreate) -> Assistant:
    assistant_id = body.assistant_id or uuid4()
    defaults: dict[str, Any] = {"name": "Untitled", "config": {}, "context": {}}
    value = {"assistant_id": assistant_id, "if_exists": body.if_exists} | defaults | _given(body)
    allowed = await caller.authorize("assistants", "create", value)
    check_graph_id(body.graph_id)
    definition = defaults | _definition("create", {"graph_id": body.graph_id} | value)
    definition["config"] = mirrored(definition["config"], definition["context"])
    graph_id = graph_of_default(assistant_id)
    if graph_id and not await db(Assistant.objects.filter(pk=assistant_id).exists):
        # Everyone's runs of that graph use this id, so it is taken even after a deletion.
        await db(Assistant.objects.add_default, graph_id)
    assistant, is_new = await db(
        Assistant.objects.add, assistant_id, **definition, **caller.as_maker
    )
    if is_new:
        return assistant
    if body.if_exists == "do_nothing":
        allowed &= await readable(caller, assistant_id)
        if found := await db(Assistant.objects.seen_through(allowed).filter(pk=assistant_id).first):
            return found
    raise Conflict(f"Assistant {assistant_id} already exists.")


async def update(caller: Caller, assistant_id: UUID, body: AssistantPatch) -> Assistant:
    assistants, definition = await _ask_to_update(caller, assistant_id, body)
    return await db(assistants.revise, assistant_id, **definition)


async def save_version(
    caller: Caller, assistant_id: UUID, body: AssistantPatch, based_on: int | None = None
) -> AssistantVersion:
    """An update that does not go live."""
    assistants, definition = await _ask_to_update(caller, assistant_id, body)
    return await db(assistants.save_version, assistant_id, based_on, **definition)


async def _ask_to_update(
    caller: Caller, assistant_id: UUID, body: AssistantPatch
) -> tuple[AssistantQuerySet, dict[str, Any]]:
    value = {"assistant_id": assistant_id, **_given(body)}
    allowed = await changeable(caller, "update", value)
    if body.graph_id is not None:
        check_graph_id(body.graph_id)
    return Assistant.objects.filter(allowed), _definition("update", value)


async def set_latest(caller: Caller, assistant_id: UUID, version: int) -> Assistant:
    value = {"assistant_id": assistant_id, "version": version, "metadata": {}}
    assistants = Assistant.objects.filter(await changeable(caller, "update", value))
    return await db(assistants.set_latest, assistant_id, version, stamped_metadata(value))


async def roll_out(caller: Caller, assistant_id: UUID, body: RolloutIn) -> Assistant:
    value = {"assistant_id": assistant_id, **body.model_dump(), "metadata": {}}
    assistants = Assistant.objects.filter(await changeable(caller, "update", value))
    if body.percent:
        assistant = await db(assistants.find, assistant_id)
        check_graph_id((await db(assistant.at, body.version)).graph_id)
    return await db(assistants.roll_out, assistant_id, Rollout(body.version, body.percent))


async def check_may_name(caller: Caller, assistant_id: UUID, version: int) -> None:
    """A run shows its settings, and not all who run a default assistant may read its versions."""
    if caller.user is not None and graph_of_default(assistant_id):
        assistant = await get(caller, assistant_id)
        if not assistant.shows_settings and version != assistant.version:
            raise Forbidden(
                "Naming a version of a graph's default assistant needs a handler that lets the"
                " caller read it: @auth.on.assistants.read."
            )


async def search(caller: Caller, query: AssistantSearch) -> list[Assistant]:
    """One row more than the page holds, if there is another page."""
    found = await _matching(caller, query, query.limit, query.offset)
    return await db(page_of, found.order_by(*ordering(query.sort_by, query.sort_order)), query)


async def count(caller: Caller, query: AssistantFilter) -> int:
    return await db((await _matching(caller, query, 0, 0)).count)


async def versions(
    caller: Caller, assistant_id: UUID, query: VersionSearch
) -> list[AssistantVersion]:
    assistant = await get(caller, assistant_id)
    await caller.review_metadata("assistant", query.metadata)
    found = assistant.versions.filter(metadata__holds=query.metadata).order_by("-version")
    page = await db(page_of, found, query)
    for version in page:
        version.shows_settings = assistant.shows_settings
    return page


async def _matching(
    caller: Caller, query: AssistantFilter, limit: int, offset: int
) -> AssistantQuerySet:
    value: dict[str, Any] = {"graph_id": query.graph_id, "metadata": deepcopy(query.metadata)}
    value |= {"limit": limit, "offset": offset}
    allowed = await caller.authorize("assistants", "search", value)
    if query.graph_id:
        check_graph_id(query.graph_id)
    # What a handler adds to the search's metadata is a filter too.
    stamped = stamped_metadata(value)
    asked = {
        name: x for name, x in query.metadata.items() if name in stamped and stamped[name] == x
    }
    if added := {name: x for name, x in stamped.items() if name not in asked}:
        allowed &= Q(metadata__holds=added)
    return Assistant.objects.seen_through(allowed).matching(asked, query.graph_id, query.name)


def _given(body: AssistantPatch) -> dict[str, Any]:
    given = body.model_dump(include={"graph_id", "name", "description"}, exclude_none=True)
    config = body.config.given() if body.config else {}
    if body.config is not None:
        given["config"] = config
    if body.context is not None or "configurable" in config:
        given["context"] = context_of(config, body.context)
    return given | {"metadata": dict(body.metadata)}


def _definition(action: str, value: dict[str, Any]) -> dict[str, Any]:
    """The fields as the auth handler has left them."""
    names = value.keys() & {"graph_id", "name", "description", "config", "context"}
    with rechecking("assistants", action):
        left = validated(AssistantPatch, checked_json({x: value[x] for x in names}, "value"))
        if left.graph_id is not None:
            check_graph_id(left.graph_id)
    fields = left.model_dump(include=names - {"config"}, exclude_unset=True)
    fields |= {"config": left.config.given()} if left.config else {}
    # A client's null means "as it is", but a handler's clears the description.
    fields |= {"description": left.description} if "description" in names else {}
    return fields | {"metadata": stamped_metadata(value)}
