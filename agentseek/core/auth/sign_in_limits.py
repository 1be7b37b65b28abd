"""How many passwords may be tried at the admin's sign-in, counted across processes."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import models
from django.db.models import F
from django.utils import timezone

from agentseek.core import clock
from agentseek.core.db.bridge import atomic

_SWEPT_AT_ONCE = 100


@dataclass(frozen=True, order=True)
class Limit:
    """`burst` tries at once, and after those one for each `interval`."""

    key: str
    burst: int
    interval: timedelta

    def wait(self, clears_at: datetime) -> timedelta:
        return clears_at - (self.burst - 1) * self.interval - clock.now()


class SignInAttemptsQuerySet(models.QuerySet["SignInAttempts"]):
    def take(self, limits: Collection[Limit]) -> timedelta | None:
        """Count a try against all the limits, or count nothing and say how long it must wait.

        A try is counted before its password is checked, so that concurrent tries cannot all pass.
        """
        # Without a lock first, so that a flood of refused tries writes nothing.
        if wait := self._wait(limits):
            return wait
        self._sweep()
        with atomic():
            locking = self.select_for_update()
            # In one order, against deadlocks.
            fresh = {"clears_at": clock.now()}
            rows = {x: locking.get_or_create(fresh, pk=x.key)[0] for x in sorted(limits)}
            if wait := self._wait(limits):
                return wait
            for limit, row in rows.items():
                row.clears_at = max(row.clears_at, clock.now()) + limit.interval
                row.save()
        return None

    def give_back(self, limits: Collection[Limit]) -> None:
        """The password was right. Only that try is forgiven, so a guesser gains nothing by it."""
        with atomic():
            for limit in sorted(limits):
                self.filter(pk=limit.key).update(clears_at=F("clears_at") - limit.interval)

    def _wait(self, limits: Collection[Limit]) -> timedelta | None:
        rows = self.in_bulk([limit.key for limit in limits])
        waits = [limit.wait(rows[limit.key].clears_at) for limit in limits if limit.key in rows]
        return max((wait for wait in waits if wait > timedelta(0)), default=None)

    def _sweep(self) -> None:
        """Each try that can add rows removes old ones, so the table needs no periodic task."""
        with atomic():
            cleared = self.filter(clears_at__lt=clock.now()).select_for_update(skip_locked=True)
            self.filter(pk__in=list(cleared.values_list("pk", flat=True)[:_SWEPT_AT_ONCE])).delete()


class SignInAttempts(models.Model):
    """The recent tries that count against one `Limit`."""

    # A keyed hash, since what was typed as a username may be a password.
    key = models.CharField(primary_key=True, max_length=64)
    # When all the tries will have been forgotten. Each try adds the limit's interval.
    clears_at = models.DateTimeField(default=timezone.now, db_index=True)

    objects = SignInAttemptsQuerySet.as_manager()

    class Meta:
        # `agentseek.core` is no app, and a new one would change hosts' INSTALLED_APPS.
        app_label = "agentseek_store"
        default_permissions = ()
        verbose_name_plural = "sign-in attempts"
