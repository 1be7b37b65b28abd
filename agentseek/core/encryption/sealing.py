"""Encrypting bytes with AES-GCM. A sealed value is its key's id, a nonce, and the ciphertext.

Whoever compresses does so first. The first byte of an id is one that no unsealed value starts with,
so both kinds can share a column.
"""

import hmac
import json
import os
from functools import lru_cache
from hashlib import sha256
from typing import Any

from agentseek.core.encryption.errors import CannotOpen

# A key of the settings, and a data key, which the project's handlers guard.
_CONFIGURED, _DATA_KEY = b"\2", b"\3"
_ID_BYTES = {_CONFIGURED[0]: 5, _DATA_KEY[0]: 13}
_NONCE_BYTES, _TAG_BYTES = 12, 16
# The owner of the values that format 2 stored without naming their rows.
NO_OWNER = ""


class Key:
    def __init__(self, secret: bytes, key_id: bytes | None = None) -> None:
        self._secret = secret
        # A fingerprint tells keys apart, and gives nothing of them away.
        self.fingerprint = hmac.digest(secret, b"fingerprint", "sha256")
        self.digest_secret = hmac.digest(secret, b"digests", "sha256")
        self.id = key_id or _CONFIGURED + self.fingerprint[:4]

    def seal(self, owner: str, purpose: str, data: bytes) -> bytes:
        """The result opens only for the same owner and purpose."""
        nonce = os.urandom(_NONCE_BYTES)
        return self.id + nonce + _cipher(self._secret, owner).encrypt(nonce, data, purpose.encode())

    def open(self, owner: str, purpose: str, sealed: bytes) -> bytes:
        start = len(self.id) + _NONCE_BYTES
        nonce, body = sealed[len(self.id) : start], sealed[start:]
        for candidate in (owner, NO_OWNER):
            try:
                return _cipher(self._secret, candidate).decrypt(nonce, body, purpose.encode())
            except _invalid_tag():
                continue
        raise CannotOpen(
            f"A stored value ({purpose} of {owner}) cannot be decrypted. It is damaged, or was"
            " moved from elsewhere."
        )


# Given as the customer of the server's own words, such as that a customer's key is not to be had.
# They must be saved even if there is no other key, and then get this one, which hides nothing.
NO_SECRET = Key(bytes(32))


def key_id_of(stored: bytes | memoryview) -> bytes | None:
    """None if the value is not sealed."""
    size = _ID_BYTES.get(stored[0]) if stored else None
    return bytes(stored[:size]) if size else None


def is_well_formed(stored: bytes) -> bool:
    key_id = key_id_of(stored)
    return key_id is not None and len(stored) >= len(key_id) + _NONCE_BYTES + _TAG_BYTES


def data_key_id(context: dict[str, Any]) -> bytes:
    """Made from the context, so that all processes agree on it without asking."""
    return _DATA_KEY + sha256(json.dumps(context, sort_keys=True).encode()).digest()[:12]


# The data key of whatever is written with no context.
SHARED_KEY_ID = data_key_id({})


def is_data_key(key_id: bytes) -> bool:
    return key_id.startswith(_DATA_KEY)


def customer_of(stored: bytes | memoryview) -> bytes | None:
    """The id of the value's key, if that is the data key of a request's context."""
    key_id = key_id_of(stored)
    return key_id if key_id and is_data_key(key_id) and key_id != SHARED_KEY_ID else None


def name_of(key_id: bytes) -> str:
    """A key's id as messages show it."""
    return key_id[1:].hex()


@lru_cache(maxsize=2048)
def _cipher(secret: bytes, owner: str) -> Any:
    """Each owner has a key of its own, since random nonces are safe for only 2**32 values."""
    # Imported here, so that a server without a key does not load it.
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(hmac.digest(secret, b"owner " + owner.encode(), "sha256")[: len(secret)])


def _invalid_tag() -> type[Exception]:
    from cryptography.exceptions import InvalidTag

    return InvalidTag
