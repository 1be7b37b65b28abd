from django.db import models

from agentseek.core.db.sealed_fields import SealedJSONField
from threads.models import Thread


class CopiedRecord(models.Model):
    """A copy of a thread has no runs, so this holds what those of its original had noted."""

    thread = models.OneToOneField(Thread, models.CASCADE, primary_key=True, related_name="+")
    # As `Run.left_by`.
    left_by = SealedJSONField()
