"""What has been measured of runs, and its totals. No row names a user or holds a user's words.

An ending or a score only appends an `Observation`. `runs.comparison.totals` adds those up a little
later, so that nobody waits for another's lock on a total.
"""

from django.db import models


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
    """The runs that one version began on one day, or one of their scores. Days are UTC."""

    id = models.UUIDField(primary_key=True)
    assistant_id = models.UUIDField()
    # `assistant_version` or `graph_version`, and its value as text.
    dimension = models.CharField(max_length=32)
    version = models.CharField(max_length=16)
    # As `Run.rollout`, or 0.
    rollout = models.PositiveIntegerField()
    day = models.DateField()
    score_key = models.TextField()
    # How many runs, or how many scores.
    count = models.BigIntegerField(default=0)
    # By measure, a `Sample` in its stored form.
    samples = models.JSONField(default=dict)
    updated_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(
                fields=["assistant_id", "dimension", "day"], name="agentseek_version_total"
            )
        ]
