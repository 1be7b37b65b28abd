"""With encryption, keying what a thread's rows say of the arguments of its calls.

Each thread has a secret of its own, since no key of the project is sure to last as long as it does.
Only the stored form of an id is keyed, so `idempotency_key()` gives the same with any key or none.
"""

from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from agentseek.core.db.bridge import atomic, bridge
from agentseek.core.db.sealed_fields import seal_like
from agentseek.core.encryption.digests import keyed, new_secret
from agentseek.core.encryption.project import project_keyring
from runs.once.models import CallKey, FinishedTask, SavedResult
from threads.models import Thread

# A call's id starts with this much of its task's id, which holds nothing of a user's.
PREFIX_LENGTH = 32


@dataclass(frozen=True)
class StoredForms:
    _secret: bytes | None

    @classmethod
    def of(cls, thread_id: UUID) -> Self:
        return cls(bridge().call(_secret_of, thread_id) if project_keyring().is_on else None)

    def call_id(self, call_id: str) -> str:
        return call_id[:PREFIX_LENGTH] + keyed(self._secret, call_id[PREFIX_LENGTH:])

    def arguments(self, digest: str) -> str:
        return keyed(self._secret, digest)

    def saved_result(self, call_id: str) -> SavedResult | None:
        """The call's result, which may have been saved before there was a key."""
        return SavedResult.objects.filter(pk__in={call_id, self.call_id(call_id)}).first()


def keyed_result(row: SavedResult) -> dict[str, Any]:
    """The fields that `rekey` changes in a saved result."""
    forms = StoredForms(_secret_of(row.thread_id))
    return {"call_id": forms.call_id(row.pk), "arguments_hash": forms.arguments(row.arguments_hash)}


def keyed_task(row: FinishedTask) -> dict[str, Any]:
    """The fields that `rekey` changes in a finished task."""
    return {"calls": list(map(StoredForms(_secret_of(row.thread_id)).call_id, row.calls))}


def _secret_of(thread_id: UUID) -> bytes | None:
    own = CallKey.objects.filter(pk=thread_id)
    if (row := own.first()) is None and project_keyring().seals:
        with atomic():
            # The lock keeps the thread from being deleted under its new row.
            locked = Thread.objects.select_for_update(no_key=True).only("config")
            if (thread := locked.filter(pk=thread_id).first()) and not (row := own.first()):
                row = CallKey(thread=thread, secret=new_secret())
                seal_like(row, thread)
                row.save(force_insert=True)
    return bytes(row.secret) if row else None
