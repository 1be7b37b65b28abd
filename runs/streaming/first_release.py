"""Whether a process of the first release shares the deployment, as in a rolling upgrade.

Such a process cannot read a state that is stored as a difference, and expects to hear everything.
"""

import math
import time
from functools import cache

from agentseek.core.db.bridge import db
from runs.models import Worker

# Long enough for one that has lost Redis for a moment to come back.
_REMEMBERED_SECONDS = 15


class FirstRelease:
    def __init__(self) -> None:
        self.has_a_worker, self._seen_at = False, -math.inf

    @property
    def may_be_running(self) -> bool:
        return self.has_a_worker or time.monotonic() - self._seen_at < _REMEMBERED_SECONDS

    def seen(self) -> None:
        self._seen_at = time.monotonic()

    async def look_for_workers(self) -> None:
        self.has_a_worker = await db(Worker.objects.live().filter(graphs__isnull=True).exists)


@cache
def first_release() -> FirstRelease:
    return FirstRelease()
