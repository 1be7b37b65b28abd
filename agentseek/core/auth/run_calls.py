"""The header with which a request says that a run has sent it."""

from dataclasses import dataclass, replace
from typing import Self
from uuid import UUID

from agentseek.core.encryption.digests import forms_of
from agentseek.core.errors import Invalid
from agentseek.core.fingerprints import fingerprint

HEADER = "x-agentseek-call"


@dataclass(frozen=True)
class RunCall:
    """Any client can send the header, so `runs.family` checks that the run is the caller's."""

    run_id: UUID
    attempt: int
    # The same each time that an attempt of the run makes this call. Empty if that is not known.
    key: str = ""

    @classmethod
    def parse(cls, header: str) -> Self:
        try:
            run_id, attempt, key = header.split(".")
            return cls(UUID(run_id), int(attempt), key)
        except ValueError:
            raise Invalid(f"The server sets the header {HEADER} itself. Leave it out.") from None

    def __str__(self) -> str:
        return f"{self.run_id}.{self.attempt}.{self.key}"

    def at(self, position: int) -> Self:
        """For each run of a batch."""
        return replace(self, key=self.key and f"{self.key} {position}")

    def again(self) -> Self:
        """For the run that takes the place of a cancelled one."""
        return replace(self, key=f"{self.key} again")

    def id_of_what_it_makes(self, tenant: str, customer: bytes | None) -> UUID:
        """Synchronous. A replay of the call gets the same id, and so finds the run or thread."""
        digest = fingerprint([self.run_id, self.key, tenant])
        return forms_of(UUID(digest[:32], version=4), customer)[0]
