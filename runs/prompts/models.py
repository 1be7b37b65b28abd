from datetime import datetime, timedelta

from django.db import models

from agentseek.core import clock
from agentseek.core.config.project import project
from agentseek.core.db.sealed_fields import SealedBinaryField
from runs.models import Run


def lifetime() -> timedelta:
    """How long a call is kept. Zero if none is."""
    settings = project().agentseek
    return timedelta(days=settings.prompt_days if settings.tracing else 0)


def cutoff() -> datetime:
    """The pages that were written up to this time have expired."""
    return clock.now() - lifetime()


class PromptPage(models.Model):
    """The starts and ends of some calls of one attempt, with what was new in them."""

    pk = models.CompositePrimaryKey("thread_id", "number")
    thread_id = models.UUIDField()
    # Rises within a thread.
    number = models.BigIntegerField()
    # A page builds only on earlier pages of its volume. See `runs.prompts.volumes`.
    volume = models.BigIntegerField()
    # No constraint: checking it would slow every commit, and the fence does its job.
    run = models.ForeignKey(Run, models.CASCADE, "prompt_pages", db_constraint=False)
    attempt = models.PositiveIntegerField()
    # The lowest and the highest number among the spans of the page's calls.
    first_span = models.PositiveIntegerField()
    last_span = models.PositiveIntegerField()
    created_at = models.DateTimeField()
    # See `runs.prompts.pages`.
    data = SealedBinaryField()
    sealed_for = "run"

    class Meta:
        default_permissions = ()
        permissions = [("view_prompt", "Can view what models and tools were sent")]
        indexes = [models.Index(fields=["created_at"], name="agentseek_prompt_created")]
