"""What has been measured of runs, and its totals. No row names a user or holds a user's words.

An ending or a score only appends an `Observation`. `runs.comparison.totals` adds those up a little
later, so that nobody waits for another's lock on a total.
"""

from django.db import models

from assistants.models import Assistant


class Observation(models.Model):
    # A `Group`, as a list.
    group = models.JSONField()
    # The key of a score. Empty for the measures of the run itself.
    score_key = models.TextField()
    # By measure, the values to count, and those to take back.
    added = models.JSONField()
    removed = models.JSONField(null=True)
    # A run that was going when it was scored. Only its ending tells the version of its code.
    waits_for = models.UUIDField(null=True)

    class Meta:
        default_permissions = ()


class VersionTotal(models.Model):
    """The runs of one version in one period, or their scores under one key."""

    id = models.UUIDField(primary_key=True)
    # No constraint, or adding up would wait for an assistant's lock, and fail on its deletion.
    assistant = models.ForeignKey(
        Assistant, models.CASCADE, "+", db_constraint=False, db_index=False
    )
    # `assistant_version` or `graph_version`, and its value as text.
    dimension = models.CharField(max_length=32)
    version = models.CharField(max_length=16)
    # All time, one rollout, or the day in UTC on which the runs were created.
    period = models.CharField(max_length=32)
    score_key = models.TextField()
    # How many runs, or how many scores.
    count = models.BigIntegerField(default=0)
    # By measure, a `Sample` in its stored form.
    samples = models.JSONField(default=dict)
    # When the first and the last of the runs were added.
    created_at = models.DateTimeField()
    updated_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(
                fields=["assistant", "dimension", "period", "score_key"],
                name="agentseek_version_total",
            ),
            models.Index(fields=["period"], name="agentseek_version_period"),
        ]
