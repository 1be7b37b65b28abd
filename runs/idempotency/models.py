from django.db import models
from django.utils import timezone


class UsedKey(models.Model):
    """An idempotency key that has made a run or an event. It holds nothing that the user said."""

    # A hash of the user and the key.
    digest = models.CharField(max_length=64, primary_key=True)
    request_hash = models.CharField(max_length=64)
    # No foreign key: the key outlives its run, so that a late repeat runs nothing.
    run_id = models.UUIDField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["created_at"], name="agentseek_used_key_created")]
