"""Keying the digests that rows are found by, so that the database cannot confirm a guess.

A keyed digest is an HMAC of the plain one, so `rekey` can key what was stored before. Its secret is
a sealed value like any other, so a change of keys changes no digest.
"""

import hmac
import os
from functools import partial
from typing import TypeVar
from uuid import UUID

from django.db import models

from agentseek.core.db.bridge import atomic, on_commit
from agentseek.core.db.sealed_fields import SealedBinaryField
from agentseek.core.encryption.errors import ContextNeeded
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.waiting import for_customer

# Hexadecimal text, or an id that was made from a hash.
Digest = TypeVar("Digest", str, UUID)

# A keyed text starts with its mark, which is no hexadecimal digit. A keyed id ends with its mark.
_TEXT_MARK, _ID_MARK = "k", b"keyd"


class DigestKey(models.Model):
    """The secret that keys the project's digests. There is at most one row."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    secret = SealedBinaryField()

    class Meta:
        app_label = "agentseek_store"
        default_permissions = ()


def new_secret() -> bytes:
    # The first byte tells the secret from a sealed value, as `pack`'s first byte does.
    return b"\0" + os.urandom(32)


def is_keyed(digest: str | UUID) -> bool:
    if isinstance(digest, UUID):
        return digest.bytes.endswith(_ID_MARK)
    return digest.startswith(_TEXT_MARK)


def keyed(secret: bytes | None, digest: Digest) -> Digest:
    """The keyed digest, of the same size. With no secret, or if keyed already, it is unchanged."""
    if secret is None or is_keyed(digest):
        return digest
    code = hmac.digest(secret, str(digest).encode(), "sha256")
    if isinstance(digest, UUID):
        return UUID(bytes=code[:12] + _ID_MARK, version=5)
    return (_TEXT_MARK + code.hex())[: len(digest)]


def forms_of(digest: Digest, customer: bytes | None) -> list[Digest]:
    """Synchronous. The form to store, and then each other that an earlier row may have."""
    keyring = project_keyring()
    secrets: list[bytes] = [x for x in (projects_secret(), keyring.digest_secret_of(customer)) if x]
    if keyring.seals and not secrets:
        raise ContextNeeded
    return [keyed(secret, digest) for secret in secrets] + [digest]


def projects_secret() -> bytes | None:
    """Synchronous. None without encryption, or if only customers have keys."""
    keyring = project_keyring()
    if keyring.digest_secret or not keyring.is_on:
        return keyring.digest_secret
    if not DigestKey.objects.exists() and keyring.seals_without_context():
        # The secret is sealed for no customer, whichever request needs it first.
        with for_customer(None), atomic():
            DigestKey.objects.bulk_create([DigestKey(secret=new_secret())], ignore_conflicts=True)
    if (row := DigestKey.objects.first()) is None:
        return None
    # A transaction around this may yet undo the row.
    on_commit(partial(setattr, keyring, "digest_secret", secret := bytes(row.secret)))
    return secret
