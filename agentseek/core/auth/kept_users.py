"""The columns in which a run's user and credentials outlast it. See `runs.lifecycle.kept_users`."""

from typing import Any

from django.db import models

from agentseek.core.db.fields import ExactJSONField
from agentseek.core.db.sealed_fields import Unopened
from agentseek.core.encryption.errors import CannotOpen
from agentseek.core.encryption.keyring import Keyring
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.sealing import is_data_key, key_id_of
from agentseek.core.encryption.secret_key import secret_keyring

NOTHING_KEPT: dict[str, Any] = {"kept_secrets": None, "kept_by": None, "kept_at": None}


class AlwaysSealedField(ExactJSONField):
    """Sealed with the project's key, or without one with a key that comes from SECRET_KEY."""

    migrates_as = "agentseek.core.db.fields.ExactJSONField"

    def keyring(self) -> Keyring:
        return project_keyring() if project_keyring().seals else secret_keyring()

    def open(self, stored: Any, owner: str) -> Any:
        if not isinstance(stored, Unopened):
            return stored
        if keyring := _keyring_that_opens(stored):
            return self.from_bytes(keyring.open(owner, self.purpose, stored.ciphertext))
        raise CannotOpen(
            "The user and the credentials that were kept are encrypted with a key that this process"
            " lacks. Give every process the same SECRET_KEY, and put an earlier one in"
            " SECRET_KEY_FALLBACKS. If the key is lost, the user can still go on over the API."
        )

    def is_up_to_date(self, stored: Any, owner: str) -> bool:
        # A lost SECRET_KEY must not keep `rekey` from sealing the rest of the row.
        is_lost = isinstance(stored, Unopened) and not _keyring_that_opens(stored)
        return is_lost or super().is_up_to_date(stored, owner)


class KeepsUser(models.Model):
    # `dumpdata` writes sealed values in the clear, so it must leave these columns out.
    kept_secrets = AlwaysSealedField(null=True, serialize=False)
    # The user's identity, by which an erasure finds the row. Empty for a run without a user.
    kept_by = models.TextField(null=True, blank=True, serialize=False)  # noqa: DJ001
    kept_at = models.DateTimeField(null=True, blank=True, serialize=False)

    class Meta:
        abstract = True


def _keyring_that_opens(stored: Unopened) -> Keyring | None:
    key_id = key_id_of(stored.ciphertext) or b""
    if is_data_key(key_id) or key_id in project_keyring().configured:
        return project_keyring()
    keyring = secret_keyring()
    return keyring if key_id in keyring.configured else None
