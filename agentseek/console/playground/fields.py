"""A form for a JSON Schema's fields. A field that is left empty is not sent."""

import json
from dataclasses import dataclass
from typing import Any

from django.http import QueryDict

from agentseek.console.approvals.questions import typed_json, typed_text
from agentseek.console.shared.markup import one_line
from agentseek.console.shared.redaction import redacted
from agentseek.core.errors import Invalid
from agentseek.core.secrets import MASK, is_credential

_NUMBERS = {"integer": (int,), "number": (int, float)}


@dataclass(frozen=True)
class Field:
    name: str
    # The field's name in the HTML form.
    key: str
    schema: dict[str, Any]
    # What the field is filled in with, and what applies if it is left empty.
    value: Any = None
    default: Any = None

    @property
    def kind(self) -> str:
        kind = self.schema.get("type")
        return kind if isinstance(kind, str) else "JSON"

    @property
    def choices(self) -> list[tuple[str, str]]:
        """Each choice as JSON, and as it is shown."""
        values = [True, False] if self.kind == "boolean" else self.schema.get("enum", ())
        return [(json.dumps(x), x if isinstance(x, str) else json.dumps(x)) for x in values]

    @property
    def is_text(self) -> bool:
        return self.kind == "string" and not self.choices

    @property
    def is_secret(self) -> bool:
        return self.is_text and is_credential(self.name)

    @property
    def text(self) -> str:
        if self.value is None:
            return ""
        return str(self.value) if self.is_text else json.dumps(self.value)

    @property
    def placeholder(self) -> str:
        if self.default in (None, ""):
            return {"array": "[…]", "object": "{…}"}.get(self.kind, "")
        shown = MASK if self.is_secret else redacted({self.name: self.default})[self.name]
        return shown if isinstance(shown, str) else one_line(shown)

    def read(self, text: str) -> Any:
        if self.is_text:
            return text
        value = typed_json(text, f"The field {self.name}")
        if self.kind in _NUMBERS and type(value) not in _NUMBERS[self.kind]:
            raise Invalid(f"The field {self.name} takes the type {self.kind}.")
        return value


def fields_of(
    schema: dict[str, Any] | None,
    prefix: str,
    values: dict[str, Any] | None = None,
    defaults: dict[str, Any] | None = None,
) -> list[Field]:
    definitions, fields = (schema or {}).get("$defs", {}), []
    for name, described in _resolved(schema, definitions).get("properties", {}).items():
        own = _resolved(described, definitions)
        default = (defaults or {}).get(name, own.get("default"))
        fields.append(Field(name, f"{prefix}-{name}", own, (values or {}).get(name), default))
    return fields


def read_fields(fields: list[Field], form: QueryDict) -> dict[str, Any]:
    return {x.name: x.read(text) for x in fields if (text := typed_text(form, x.key))}


def _resolved(schema: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """The schema without the detour through a reference, or through `Optional`."""
    if not isinstance(schema, dict):
        return {}
    kinds = [one for one in schema.get("anyOf", ()) if one != {"type": "null"}]
    schema = kinds[0] | schema if len(kinds) == 1 else schema
    return definitions.get(schema.get("$ref", "").rpartition("/")[2], {}) | schema
