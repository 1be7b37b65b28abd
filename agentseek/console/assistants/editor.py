"""The form that makes a new version of an assistant. Saving it changes no run."""

import json
import re
from typing import Any

from asgiref.sync import async_to_sync
from django.http import QueryDict

from agentseek.console.approvals.questions import typed_json, typed_text
from agentseek.console.assistants.versions import chosen_version
from agentseek.console.shared.actions import Done
from agentseek.console.shared.redaction import redacted
from agentseek.console.shared.restoring import restored
from agentseek.core.auth.access import SERVER
from agentseek.core.db.fields import same_json
from agentseek.core.errors import Invalid
from agentseek.core.http.schemas import validated
from assistants import service
from assistants.models import Assistant, Definition, mirrored
from assistants.schemas import AssistantPatch

# Before a setting's name, in the name of its field, and in that of the default that it showed.
_TEXT, _DEFAULT = "text-", "default-"
_LINE_BREAK = re.compile("\r\n?")


def form_for(base: Definition, schema: dict[str, Any] | None) -> dict[str, Any]:
    """A prompt is hard to write in JSON, so each setting that is text has a field of its own."""
    context, declared = redacted(base.context), (schema or {}).get("properties", {})
    unset = [name for name in declared if name not in context and _is_text(declared[name])]
    texts = [name for name, value in context.items() if isinstance(value, str)] + unset
    defaults = redacted({name: x["default"] for name, x in declared.items() if x.get("default")})
    return {
        "base": base,
        "texts": [
            {
                "name": name,
                "value": context.get(name, defaults.get(name, "")),
                "is_default": name in unset and name in defaults,
                "help": declared.get(name, {}).get("description"),
                "rows": _rows(context.get(name) or str(defaults.get(name, ""))),
            }
            for name in texts
        ],
        "context": _as_json({name: x for name, x in context.items() if name not in texts}),
        "other_defaults": json.dumps({k: x for k, x in defaults.items() if k not in texts}),
        "config": _as_json(redacted(mirrored(base.config, {}))),
    }


def save(assistant: Assistant, form: QueryDict) -> Done:
    base = assistant.at(chosen_version(form))
    config = mirrored(base.config, {})
    description = base.description or ""
    was = {"name": base.name, "description": description, "context": base.context, "config": config}
    fields: dict[str, Any] = {
        "description": _text(form, "description", description),
        "name": _text(form, "name", base.name).strip() or base.name,
        "context": restored(_context(form, redacted(base.context)), base.context),
        "config": restored(_object(form, "config", "The config"), config),
    }
    if "configurable" in fields["config"]:
        raise Invalid("What you have under `configurable` belongs in the context.")
    changed = {name: value for name, value in fields.items() if not same_json(value, was[name])}
    if not changed:
        raise Invalid(f"That is the same as version {base.version}.")
    patch = validated(AssistantPatch, changed)
    made = async_to_sync(service.save_version)(SERVER, assistant.pk, patch, base.version)
    return Done(f"Saved version {made.version}. No thread gets it until you use it or roll it out.")


def _context(form: QueryDict, shown: dict[str, Any]) -> dict[str, Any]:
    """An emptied field takes its setting out, so that the graph's default applies."""
    context = _object(form, "context", "The rest of the context")
    for name in (key.removeprefix(_TEXT) for key in form if key.startswith(_TEXT)):
        text = _text(form, _TEXT + name, shown.get(name))
        # The graph's default was shown, so that it can be edited. Unedited, it stays the graph's.
        if _DEFAULT + name in form and text == _text(form, _DEFAULT + name, None):
            text = ""
        if text and name in context:
            raise Invalid(f"{name} is given twice: in its own field, and in the JSON.")
        if name not in context and (text or shown.get(name) == ""):
            context[name] = text
    return {name: context[name] for name in [*shown, *context] if name in context}


def _text(form: QueryDict, field: str, shown: Any) -> str:
    """A field that was left alone keeps its exact text, whose line breaks a browser rewrites."""
    typed = _LINE_BREAK.sub("\n", form.get(field, ""))
    if isinstance(shown, str) and typed == _LINE_BREAK.sub("\n", shown):
        return shown
    return typed if typed.strip() else ""


def _object(form: QueryDict, field: str, what: str) -> dict[str, Any]:
    if not isinstance(value := typed_json(typed_text(form, field) or "{}", what), dict):
        raise Invalid(f"{what} must be a JSON object.")
    return value


def _is_text(schema: dict[str, Any]) -> bool:
    return any(kind.get("type") == "string" for kind in schema.get("anyOf", [schema]))


def _rows(text: str) -> int:
    return min(sum(len(line) // 110 + 1 for line in text.split("\n")) + 1, 24)


def _as_json(value: dict[str, Any]) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) if value else ""
