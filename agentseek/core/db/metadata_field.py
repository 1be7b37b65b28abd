"""The metadata of a thread, a run, an assistant or a cron, some of whose keys may be sealed."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from agentseek.core.db.fields import SearchableJSONField
from agentseek.core.db.sealed_fields import SealedField, Unopened, as_text, from_text
from agentseek.core.encryption.errors import SealedSearch
from agentseek.core.encryption.keyring import pairs_in
from agentseek.core.encryption.project import project_keyring

# Under this key the column has, in one sealed value, each pair that is secret or holds a secret.
# An inner object that lacks a pair has the key too, so that no filter finds it equal to the rest.
_SEALED = "__sealed__"


class _PartlySealed(Unopened, dict[str, Any]):
    pass


class MetadataField(SealedField, SearchableJSONField):
    migrates_as = "agentseek.core.db.fields.SearchableJSONField"

    def needs_sealing(self, value: Any) -> bool:
        return super().needs_sealing(value) and isinstance(value, dict) and _has_secret(value)

    def seal(self, value: Any, owner: str, customer: bytes | None) -> Any:
        keyring = project_keyring()
        if not keyring.seals or not self.needs_sealing(value):
            return value
        secret = {name: x for name, x in value.items() if _has_secret({name: x})}
        ciphertext = keyring.seal(owner, self.purpose, json.dumps(secret).encode(), customer)
        stored = _PartlySealed(_readable(value))
        stored[_SEALED], stored.ciphertext = as_text(ciphertext), ciphertext
        return stored

    def from_bytes(self, data: bytes) -> Any:
        return json.loads(data)

    def open(self, stored: Any, owner: str) -> Any:
        if not isinstance(stored, _PartlySealed):
            return stored
        secret = super().open(stored, owner)
        project_keyring().saw_sealed(set(_missing_names(secret, stored)))
        return _without_seal(stored) | secret

    def is_up_to_date(self, stored: Any, owner: str) -> bool:
        if not super().is_up_to_date(stored, owner):
            return False
        # The setting may name other keys by now.
        return _without_seal(_readable(self.open(stored, owner))) == _without_seal(stored)

    def from_db_value(self, value: Any, *rest: Any) -> Any:
        return self.from_json(SearchableJSONField.from_db_value(self, value, *rest))

    def from_json(self, stored: Any) -> Any:
        """For the column's JSON, if it was read by hand."""
        if isinstance(stored, dict) and (ciphertext := from_text(stored.get(_SEALED))):
            stored = _PartlySealed(stored)
            stored.ciphertext = ciphertext
        return stored

    def check_searchable(self, wanted: dict[str, Any]) -> None:
        refuse_sealed_names(name for name, _ in pairs_in(wanted))


def refuse_sealed_names(names: Iterable[str]) -> None:
    keyring = project_keyring()
    for name in names if keyring.is_on else ():
        if _is_secret(name) or name in keyring.former_names:
            raise SealedSearch(f"the metadata key {name!r}")


def _is_secret(name: str) -> bool:
    """A client's own key of the reserved name is sealed too, and so comes back as it was given."""
    return name in project_keyring().sealed_names or name == _SEALED


def _has_secret(value: Any) -> bool:
    return any(_is_secret(name) for name, _ in pairs_in(value))


def _readable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_readable, value))
    if not isinstance(value, dict):
        return value
    kept = {name: _readable(x) for name, x in value.items() if not _is_secret(name)}
    return kept if len(kept) == len(value) else kept | {_SEALED: True}


def _without_seal(metadata: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in metadata.items() if name != _SEALED}


def _missing_names(whole: Any, readable: Any) -> Iterator[str]:
    if isinstance(whole, list) and isinstance(readable, list):
        for one, other in zip(whole, readable, strict=False):
            yield from _missing_names(one, other)
    elif isinstance(whole, dict) and isinstance(readable, dict):
        for name, value in whole.items():
            yield from _missing_names(value, readable[name]) if name in readable else [name]
