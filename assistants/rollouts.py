"""Which threads a rollout reaches."""

from hashlib import sha256
from typing import NamedTuple
from uuid import UUID


class Rollout(NamedTuple):
    version: int
    percent: float

    def reaches(self, assistant_id: UUID, thread_id: UUID) -> bool:
        """A thread's place among all threads is a hash, so a larger share holds a smaller one.

        The hash has the version, or the same threads would be the first to try every change.
        """
        digest = sha256(f"{assistant_id}/{self.version}/{thread_id}".encode()).digest()
        return int.from_bytes(digest[:6]) / 2**48 * 100 < self.percent
