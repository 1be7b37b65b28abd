"""Signing a call as Standard Webhooks (standardwebhooks.com) prescribes."""

import hmac
import os
import time
from base64 import b64decode, b64encode
from contextlib import suppress

from agentseek.core.config.webhook import SECRET_VARIABLE
from agentseek.core.errors import ConfigError

_PREFIX = "whsec_"
_ADVICE = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'


class Signer:
    """It has several keys while a secret is being replaced. No error shows a secret."""

    def __init__(self) -> None:
        secrets = os.environ.get(SECRET_VARIABLE, "").replace(",", " ").split()
        if not secrets:
            cause = "agentseek.webhook needs it to sign its calls"
            raise ConfigError(f"{SECRET_VARIABLE} is not set, and {cause}. {_ADVICE}")
        self._keys = [_key(secret, number) for number, secret in enumerate(secrets, 1)]

    def headers(self, call_id: str, body: bytes) -> dict[str, str]:
        """For one attempt, since a receiver refuses an old timestamp."""
        timestamp = str(int(time.time()))
        signed = f"{call_id}.{timestamp}.".encode() + body
        digests = (b64encode(hmac.digest(key, signed, "sha256")).decode() for key in self._keys)
        return {
            "webhook-id": call_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": " ".join(f"v1,{digest}" for digest in digests),
        }


def _key(secret: str, number: int) -> bytes:
    text = secret.removeprefix(_PREFIX)
    with suppress(ValueError):
        key = b64decode(text + "=" * (-len(text) % 4), validate=True)
        if secret.startswith(_PREFIX) and 24 <= len(key) <= 64:
            return key
    form = f"{_PREFIX} and then 24 to 64 bytes in base64"
    raise ConfigError(f"{SECRET_VARIABLE}: secret {number} must be {form}. {_ADVICE}")
