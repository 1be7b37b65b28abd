"""The saver's tables. Each names its app, so that the saver works where that is not installed."""

from django.db import models

from agentseek.core.db.fields import SearchableJSONField
from checkpoints.fields import KeyField


class CheckpointManager(models.Manager["Checkpoint"]):
    def get_queryset(self) -> models.QuerySet["Checkpoint"]:
        return super().get_queryset().filter(is_remnant=False)


class Checkpoint(models.Model):
    """A graph's state between two supersteps."""

    thread_id = KeyField()
    # A digest of the namespace, which can outgrow an index entry. Empty for the root graph.
    scope = KeyField()
    checkpoint_id = KeyField()
    checkpoint_ns = models.TextField()
    # Empty for a first checkpoint.
    parent_id = KeyField()
    run_id = models.TextField()
    metadata = SearchableJSONField()
    # JSON: [channel, blob id or 0, bytes if inline] for each channel that has a value.
    channels = models.TextField()
    # The checkpoint without its values, and the metadata if the JSON column would alter it.
    header = models.BinaryField()
    inline = models.BinaryField()
    # Deleted, but for what a later checkpoint's DeltaChannel replays.
    is_remnant = models.BooleanField(db_default=False)

    objects = CheckpointManager()

    class Meta:
        app_label = "agentseek_checkpoints"
        constraints = [
            models.UniqueConstraint(
                fields=["thread_id", "scope", "checkpoint_id"], name="agentseek_checkpoint_key"
            )
        ]

    def __str__(self) -> str:
        return self.checkpoint_id


class Write(models.Model):
    """What a task wrote to one channel. It can arrive before its checkpoint does.

    Each run has its own row in a slot, so deleting a run uncovers the write that it replaced.
    """

    thread_id = KeyField()
    scope = KeyField()
    checkpoint_id = KeyField()
    task_id = KeyField()
    idx = models.IntegerField()
    run_id = KeyField()
    task_path = models.TextField()
    channel = models.TextField()
    # The serializer's name for the format.
    kind = models.TextField()
    # Empty if a blob holds the value. Null if the slot was emptied.
    value = models.BinaryField(null=True)
    blob_id = models.BigIntegerField()
    is_remnant = models.BooleanField(db_default=False)

    class Meta:
        app_label = "agentseek_checkpoints"
        constraints = [
            models.UniqueConstraint(
                fields=["thread_id", "scope", "checkpoint_id", "task_id", "idx", "run_id"],
                name="agentseek_write_key",
            )
        ]

    def __str__(self) -> str:
        return f"{self.channel} by {self.task_id}"


class Blob(models.Model):
    """A large value, as its difference from an earlier one of the same thread."""

    pk = models.CompositePrimaryKey("thread_id", "blob_id")
    thread_id = KeyField()
    # An id stands for the same bytes for ever, though they may be encoded anew.
    blob_id = models.BigIntegerField()
    # Zero for a value that is stored whole.
    base_id = models.BigIntegerField()
    # How many versions separate the blob from the start of its chain.
    number = models.IntegerField()
    # The stored bytes that a read of the value fetches.
    weight = models.BigIntegerField()
    size = models.BigIntegerField()
    channel = models.TextField()
    kind = models.TextField()
    data = models.BinaryField()

    class Meta:
        app_label = "agentseek_checkpoints"


class TranscriptRow(models.Model):
    """One message of a `TranscriptChannel`. The row with `seq` 0 stands for the transcript."""

    thread_id = KeyField()
    scope = KeyField()
    transcript_id = KeyField()
    seq = models.IntegerField()
    # In row 0 of a fork: the transcript whose first `fork_seq` entries it shares.
    parent_id = KeyField(default="")
    fork_seq = models.IntegerField(default=0)
    channel = models.TextField()
    # As JSON, since a client chooses it, and a text column refuses some characters.
    message_id = models.TextField(default="")
    kind = models.TextField(default="")
    value = models.BinaryField(default=b"")

    class Meta:
        app_label = "agentseek_checkpoints"
        constraints = [
            models.UniqueConstraint(
                fields=["thread_id", "scope", "transcript_id", "seq"],
                name="agentseek_transcript_key",
            )
        ]
