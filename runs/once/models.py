from django.db import models
from django.utils import timezone

from agentseek.core.db.sealed_fields import SealedBinaryField
from threads.models import Thread


class SavedResult(models.Model):
    """What a call of a `once` function returned, committed with that function's writes."""

    call_id = models.CharField(max_length=64, primary_key=True)
    # A result outlasts its run: a rollback opens the run's question again, and undoes no payment.
    thread = models.ForeignKey(Thread, models.CASCADE, "+")
    function = models.TextField()
    arguments_hash = models.CharField(max_length=64)
    # The serializer's name for the format.
    kind = models.TextField()
    value = SealedBinaryField()
    created_at = models.DateTimeField(default=timezone.now)


class CallKey(models.Model):
    """With encryption: the secret that keys the ids and the hashes of a thread's calls."""

    thread = models.OneToOneField(Thread, models.CASCADE, primary_key=True, related_name="+")
    secret = SealedBinaryField()

    class Meta:
        default_permissions = ()


class FinishedTask(models.Model):
    """The calls that a task below the root graph made. A resumed subgraph does not run it again."""

    thread = models.ForeignKey(Thread, models.CASCADE, "+")
    # A hash of the root graph's task. The ids of that task's calls start with it.
    root_task = models.CharField(max_length=32)
    namespace = models.TextField()
    # The ids of the calls.
    calls = models.JSONField()
    # The task is in a subgraph's later try. A replay resumes the first try, and repeats the task.
    is_in_a_retry = models.BooleanField(default=False)
