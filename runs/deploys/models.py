"""What a thread's runs have noted of its graph and of its questions. All of this is synchronous."""

from dataclasses import replace
from typing import Any
from uuid import UUID

from django.db import models
from django.dispatch import receiver

from agentseek.core.db.sealed_fields import SealedJSONField, seal_like
from runs.models import Run
from runs.values import GraphRecord
from threads.models import Thread, ThreadStatus, thread_copied


class CopiedRecord(models.Model):
    """A copy of a thread has no runs, so this row holds what the original's runs had noted."""

    thread = models.OneToOneField(Thread, models.CASCADE, primary_key=True, related_name="+")
    # The same form as `Run.left_by`.
    left_by = SealedJSONField()


def left_by(thread_id: UUID) -> GraphRecord | None:
    """The newest record, with the questions of all: a run that failed early has not noted each."""
    runs = Run.objects.filter(thread_id=thread_id, left_by__isnull=False).order_by("-ended_at")
    records = [run.left_by for run in runs.only("left_by")[:50] if run.left_by]
    records += [GraphRecord.restore(x.left_by) for x in CopiedRecord.objects.filter(pk=thread_id)]
    questions = {task: x for one in reversed(records) for task, x in one.questions.items()}
    return replace(records[0], questions=questions) if records else None


@receiver(thread_copied)
def _copy_record(original: Thread, copy: Thread, **_: Any) -> None:
    if original.status != ThreadStatus.IDLE and (record := left_by(original.pk)):
        seal_like(row := CopiedRecord(thread=copy, left_by=record.stored()), copy)
        row.save(force_insert=True)
