from django.db import models

from agentseek.core.db.sealed_fields import SealedJSONField
from threads.models import Thread


class CopiedRecord(models.Model):
    """A copy of a thread has no runs, so this row holds what the original's runs had noted."""

    thread = models.OneToOneField(Thread, models.CASCADE, primary_key=True, related_name="+")
    # The same form as `Run.left_by`.
    left_by = SealedJSONField()
