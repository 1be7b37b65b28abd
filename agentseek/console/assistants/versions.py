"""An assistant's list of versions, and choosing which of them threads get."""

import re
from typing import Any

from asgiref.sync import async_to_sync
from django.http import HttpRequest, QueryDict

from agentseek.console.shared.actions import Done
from agentseek.console.shared.changes import changes
from agentseek.console.shared.lists import number_in
from agentseek.console.shared.markup import when
from agentseek.console.shared.redaction import redacted
from agentseek.core.auth.access import SERVER
from agentseek.core.db.fields import same_json
from agentseek.core.errors import Conflict, Invalid
from agentseek.core.http.schemas import validated
from assistants import service
from assistants.models import Assistant, AssistantVersion, Definition
from assistants.schemas import RolloutIn

_VERSIONS_A_PAGE = 20


def chosen_version(form: QueryDict) -> int:
    if not re.fullmatch("[1-9][0-9]{0,8}", version := form.get("version", "")):
        raise Invalid("Choose a version.")
    return int(version)


def use(assistant: Assistant, form: QueryDict) -> Done:
    version = chosen_version(form)
    async_to_sync(service.set_latest)(SERVER, assistant.pk, version)
    ended = " That has ended the rollout." if assistant.rollout else ""
    return Done(f"Switched from version {assistant.version} to version {version}.{ended}")


def roll_out(assistant: Assistant, form: QueryDict) -> Done:
    fields = {"version": chosen_version(form), "percent": form.get("percent", "")}
    wanted = validated(RolloutIn, fields)
    if not (wanted.percent or assistant.rollout):
        raise Conflict("No version is being rolled out.")
    now = async_to_sync(service.roll_out)(SERVER, assistant.pk, wanted)
    if now.rollout is None:
        return Done(f"Ended the rollout. Every thread gets version {now.version}.")
    return Done(f"Version {wanted.version} goes to {wanted.percent:g}% of threads.")


def version_list(request: HttpRequest, assistant: Assistant) -> dict[str, Any]:
    older = assistant.versions.filter(version__lte=number_in(request, "from", 10**9))
    versions = list(older.order_by("-version")[: _VERSIONS_A_PAGE + 1])
    return {
        "versions": _described(assistant, versions)[:_VERSIONS_A_PAGE],
        "older": versions[-1].version if len(versions) > _VERSIONS_A_PAGE else None,
        "percent": assistant.rollout and f"{assistant.rollout.percent:g}",
    }


def shown_definition(version: Definition) -> dict[str, Any]:
    """The definition without `configurable`, which only mirrors the context."""
    definition = redacted(version.definition())
    definition["config"].pop("configurable", None)
    return definition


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
    was = shown_definition(base) | {"metadata": redacted(earlier.metadata)}
    shown = list(changes(was, shown_definition(version)))
    is_same = same_json(base.definition() | {"metadata": earlier.metadata}, version.definition())
    note = "" if shown else "Nothing changed." if is_same else "Only hidden values changed."
    return {"changes": shown, "base": base.version, "note": note}
