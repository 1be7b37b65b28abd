"""The columns in which a run's user and credentials outlast it. See `runs.lifecycle.kept_users`."""

from typing import Any

from django.db import models

from agentseek.core.db.fields import ExactJSONField
from agentseek.core.db.sealed_fields import Unopened
from agentseek.core.encryption.errors import CannotOpen
from agentseek.core.encryption.keyring import Keyring
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.sealing import is_data_key, key_id_of, name_of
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
        key_id, own = key_id_of(stored.ciphertext) or b"", secret_keyring()
        if is_data_key(key_id) or key_id in project_keyring().configured:
            return super().open(stored, owner)
        if key_id not in own.configured:
            raise CannotOpen(
                f"The user and the credentials that were kept are encrypted with key"
                f" {name_of(key_id)}, which this process lacks. Give every process the same"
                " SECRET_KEY, and put an earlier one in SECRET_KEY_FALLBACKS. If the key is lost,"
                " the user can still go on over the API."
            )
        return self.from_bytes(own.open(owner, self.purpose, stored.ciphertext))


class KeepsUser(models.Model):
    # `dumpdata` writes sealed values in the clear, so it must leave these columns out.
    kept_secrets = AlwaysSealedField(null=True, serialize=False)
    # The user's identity, by which an erasure finds the row. Empty for a run without a user.
    kept_by = models.TextField(null=True, blank=True, serialize=False)  # noqa: DJ001
    kept_at = models.DateTimeField(null=True, blank=True, serialize=False)

    class Meta:
        abstract = True
