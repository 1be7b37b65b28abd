from django.db import models
from django.utils import timezone


class KeyRecord(models.Model):
    """A key that stored values may need. Of a key from the settings, it holds only the id."""

    id = models.BinaryField(primary_key=True)
    # The keys of metadata that have been sealed with this key.
    sealed_names = models.JSONField(default=list)
    created_at = models.DateTimeField(default=timezone.now)

    # The rest is for a data key. `context` is the JSON that its handlers get as `ctx.metadata`.
    context = models.TextField(blank=True)
    # The key as the project's "blob" or "json" handler encrypted it.
    handler = models.CharField(max_length=8, blank=True)
    wrapped = models.BinaryField(default=b"")
    fingerprint = models.BinaryField(default=b"")

    class Meta:
        # `agentseek.core` is no app, and a new one would change hosts' INSTALLED_APPS.
        app_label = "agentseek_store"
        default_permissions = ()

    def __str__(self) -> str:
        return bytes(self.id)[1:].hex()
