from uuid import uuid4

from django.db import models
from django.utils import timezone

from agentseek.core.db.sealed_fields import SealedTextField
from runs.models import Run


class Feedback(models.Model):
    feedback_id = models.UUIDField(primary_key=True, default=uuid4)
    run = models.ForeignKey(Run, models.CASCADE, "feedback")
    key = models.TextField()
    score = models.FloatField(null=True, blank=True)
    comment = SealedTextField(blank=True, default="")
    # Empty if the feedback is about the whole run.
    message_id = models.TextField(blank=True, default="")
    # Who gave it. Empty without `auth`.
    made_by = models.TextField(blank=True, default="")
    created_at = models.DateTimeField(default=timezone.now)
    sealed_for = "run"

    class Meta:
        verbose_name_plural = "feedback"
