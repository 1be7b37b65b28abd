"""Who made a thread, a cron or an assistant. Default access, erasure and export go by this."""

from django.db import models
from django.dispatch import Signal

# The metadata key that holds the identity, by the convention of auth handlers.
OWNER = "owner"

# Sent with `thread_id` before a thread's maker is relied on. It has a receiver only while threads
# of an earlier release have yet to get theirs: see `runs.makers`.
maker_needed = Signal()


class Made(models.Model):
    # A user's identity, or `UNKNOWN_MAKER`, or empty if no user made the row. The column is null
    # in a row of an earlier release until `runs.makers` has looked at that row.
    made_by = models.TextField(null=True, blank=True, default="")  # noqa: DJ001
    tenant = models.TextField(null=True, blank=True, default="")  # noqa: DJ001

    class Meta:
        abstract = True
