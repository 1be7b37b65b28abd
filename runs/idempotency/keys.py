"""Reading a request's key, and finding the run that it has made."""

import json
import re
from dataclasses import dataclass, replace
from datetime import timedelta
from hashlib import sha256
from typing import Any, Self
from uuid import UUID

from agentseek.core import clock
from agentseek.core.auth.access import Caller
from agentseek.core.config.options import options
from agentseek.core.db import sql
from agentseek.core.db.sweeps import delete_some
from agentseek.core.encoding import parse_body
from agentseek.core.encryption.digests import forms_of, keyed, projects_secret
from agentseek.core.encryption.waiting import current_customer
from agentseek.core.errors import Gone, Invalid
from agentseek.core.http.responses import Request
from runs.idempotency.models import UsedKey
from runs.models import Run

_LIFETIME = timedelta(hours=24)
_MAX_LENGTH = 255
# A string as RFC 8941 writes it in a header.
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')


@dataclass(frozen=True)
class RequestKey:
    digest: str
    request_hash: str
    # As `Caller.customer`.
    customer: bytes | None = None

    @classmethod
    def of(cls, caller: Caller, key: str, asked: Any) -> Self:
        """`asked` is JSON that is equal for a repeat, and for no other request."""
        if not isinstance(key, str) or not 0 < len(key) <= _MAX_LENGTH:
            raise Invalid(f"An idempotency key is a string of 1 to {_MAX_LENGTH} characters.")
        owner = caller.user.identity if caller.user else caller.given_tenant or None
        return cls(_hash([owner, key]), _hash(asked), caller.customer or current_customer.get())

    @classmethod
    def sent_with(cls, request: Request, *target: object, body: Any = None) -> Self | None:
        """None without the header. `target` is what the path names, such as a thread's id.

        Give `body` if only a part of the request's own says what is asked.
        """
        key = request.META.get("HTTP_IDEMPOTENCY_KEY")
        if key is None:
            return None
        if quoted := _QUOTED.fullmatch(key := key.strip()):
            key = re.sub(r"\\(.)", r"\1", quoted[1])
        body = parse_body(request.body) if body is None else body
        return cls.of(request.auth, key, [*map(str, target), body])

    def at(self, position: int) -> Self:
        """For each run of a batch. The first has the key itself, so no other request can use it."""
        return replace(self, digest=_hash([self.digest, position, None])) if position else self

    def take(self, run_id: UUID) -> bool:
        """False if it is used. If another transaction is taking it, this waits for its end."""
        digest, *earlier = forms_of(self.digest, self.customer)
        if earlier and UsedKey.objects.filter(pk__in=earlier).exists():
            return False
        request_hash = forms_of(self.request_hash, self.customer)[0]
        used = UsedKey(
            digest=digest, request_hash=request_hash, run_id=run_id, created_at=clock.now()
        )
        return sql.insert_if_new(options().database, used)

    def made(self) -> UUID | None:
        """The id of the key's run or event. Raises if the key was another request's."""
        used = UsedKey.objects.filter(pk__in=forms_of(self.digest, self.customer)).first()
        if used is None:
            return None
        if used.request_hash not in forms_of(self.request_hash, self.customer):
            raise Invalid("This idempotency key has been used for another request.")
        return used.run_id

    def earlier_run(self) -> Run | None:
        """None if the key is new. Raises if it was another request's, or if its run is gone."""
        if (run_id := self.made()) is None:
            return None
        if run := Run.objects.kept().filter(pk=run_id).first():
            return run
        raise Gone(f"This idempotency key made run {run_id}, which is no longer kept.")


def keyed_use(row: UsedKey) -> dict[str, Any]:
    """For `rekey`."""
    secret = projects_secret()
    return {name: keyed(secret, getattr(row, name)) for name in ("digest", "request_hash")}


def expire_keys(limit: int) -> int:
    old = UsedKey.objects.filter(created_at__lt=clock.now() - _LIFETIME)
    return delete_some(old, limit)


def _hash(value: Any) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
