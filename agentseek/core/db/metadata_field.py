"""The metadata of a thread, a run, an assistant or a cron, some of whose keys may be sealed."""

import json
from collections.abc import Iterable
from typing import Any

from agentseek.core.db.fields import SearchableJSONField
from agentseek.core.db.sealed_fields import SealedField, Unopened, as_text, from_text
from agentseek.core.encryption.errors import SealedSearch
from agentseek.core.encryption.project import project_keyring

# The key under which the column has the sealed pairs, all in one value.
_SEALED = "__sealed__"


class _PartlySealed(Unopened, dict[str, Any]):
    pass


class MetadataField(SealedField, SearchableJSONField):
    migrates_as = "agentseek.core.db.fields.SearchableJSONField"

    def needs_sealing(self, value: Any) -> bool:
        return super().needs_sealing(value) and isinstance(value, dict) and bool(_secret(value))

    def seal(self, value: Any, owner: str, customer: bytes | None) -> Any:
        keyring = project_keyring()
        if not keyring.seals or not self.needs_sealing(value):
            return value
        secret = _secret(value)
        ciphertext = keyring.seal(owner, self.purpose, json.dumps(secret).encode(), customer)
        stored = _PartlySealed({name: x for name, x in value.items() if name not in secret})
        stored[_SEALED], stored.ciphertext = as_text(ciphertext), ciphertext
        return stored

    def from_bytes(self, data: bytes) -> Any:
        secret = json.loads(data)
        project_keyring().saw_sealed(secret)
        return secret

    def open(self, stored: Any, owner: str) -> Any:
        if not isinstance(stored, _PartlySealed):
            return stored
        return {k: x for k, x in stored.items() if k != _SEALED} | super().open(stored, owner)

    def is_up_to_date(self, stored: Any, owner: str) -> bool:
        if not super().is_up_to_date(stored, owner):
            return False
        whole = self.open(stored, owner)
        # The setting may name other keys by now.
        return whole.keys() - _secret(whole).keys() == stored.keys() - {_SEALED}

    def from_db_value(self, value: Any, *rest: Any) -> Any:
        return self.from_json(SearchableJSONField.from_db_value(self, value, *rest))

    def from_json(self, stored: Any) -> Any:
        """For the column's JSON, if it was read by hand."""
        if isinstance(stored, dict) and (ciphertext := from_text(stored.get(_SEALED))):
            stored = _PartlySealed(stored)
            stored.ciphertext = ciphertext
        return stored

    def check_searchable(self, names: Any) -> None:
        refuse_sealed_names(names)


def refuse_sealed_names(names: Iterable[str]) -> None:
    keyring = project_keyring()
    for name in names if keyring.is_on else ():
        if name in keyring.sealed_names or name in keyring.former_names or name == _SEALED:
            raise SealedSearch(f"the metadata key {name!r}")


def _secret(metadata: dict[str, Any]) -> dict[str, Any]:
    """A client's own key of the reserved name is sealed too, and so comes back as it was given."""
    names = project_keyring().sealed_names
    return {name: value for name, value in metadata.items() if name in names or name == _SEALED}
