"""What a thread's runs have noted of its graph and of its questions. All of this is synchronous."""

from typing import Any
from uuid import UUID

from django.dispatch import receiver

from agentseek.core.db.sealed_fields import customer_of_row
from agentseek.core.encryption.waiting import for_customer
from runs.deploys.models import CopiedRecord
from runs.models import Run
from threads.models import Thread, ThreadStatus
from threads.signals import thread_copied


def left_by(thread_id: UUID) -> dict[str, Any] | None:
    """The newest record, with the questions of all: a run that failed early has not noted each."""
    runs = Run.objects.filter(thread_id=thread_id, left_by__isnull=False).order_by("-ended_at")
    copied = CopiedRecord.objects.filter(pk=thread_id)
    rows: list[Any] = [*runs.only("left_by")[:50], *copied]
    if not (records := [row.left_by for row in rows]):
        return None
    questions = {task: x for one in reversed(records) for task, x in one["questions"].items()}
    return records[0] | {"questions": questions}


@receiver(thread_copied)
def _copy_record(original: Thread, copy: Thread, **_: Any) -> None:
    if original.status != ThreadStatus.IDLE and (record := left_by(original.pk)):
        with for_customer(customer_of_row(copy)):
            CopiedRecord.objects.create(thread=copy, left_by=record)
