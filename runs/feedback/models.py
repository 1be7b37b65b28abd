from dataclasses import asdict, dataclass
from typing import Any, Self
from uuid import UUID, uuid4

from django.db import models
from django.db.models import Count, Max, Q
from django.utils import timezone

from agentseek.core.auth.access import Caller
from agentseek.core.db.fields import ExactJSONField
from agentseek.core.db.sealed_fields import SealedTextField
from runs.feedback.schemas import DETAILS
from runs.models import Run


class Source(models.TextChoices):
    USER = "user"
    # The project's own code, through the Python API.
    JUDGE = "judge"


@dataclass(frozen=True)
class Giver:
    """The columns that tell whose feedback a row is. Only the same giver can replace it."""

    source: str
    made_by: str = ""
    tenant: str = ""

    @classmethod
    def of(cls, caller: Caller) -> Self:
        # A user's `tenant` differs inside a run and outside, and they are the same giver in both.
        return cls(Source.USER, caller.maker, "" if caller.user else caller.tenant)


JUDGE = Giver(Source.JUDGE)


def is_a_customer(caller: Caller) -> bool:
    """Such a caller sees no judge's feedback, and of other people's only the scores."""
    return caller.user is not None and not caller.is_studio


class DiscardedRun(models.Model):
    """What stands in for a stateless run that the server has discarded, if it can be rated."""

    run_id = models.UUIDField(primary_key=True)
    # A `Group`, as a list.
    group = models.JSONField()
    # The id of the run's data key, which later comments are sealed with.
    customer = models.BinaryField(null=True)
    # Whose run it was, for an erasure.
    made_by = models.TextField(db_index=True)
    tenant = models.TextField(db_index=True)
    discarded_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()


class AboutRun(models.Model):
    """A row that has a giver, and goes with its run unless the server discards that run.

    It then has `discarded_run` in place of `run`.
    """

    run = models.ForeignKey(Run, models.CASCADE, "%(class)s", null=True, db_index=False)
    discarded_run = models.ForeignKey(DiscardedRun, models.CASCADE, "%(class)s", null=True)
    key = models.TextField()
    # The user's identity. Empty for a judge, and without `auth`.
    made_by = models.TextField(blank=True, default="")
    # Only for a caller that is no user: the name of its API key.
    tenant = models.TextField(blank=True, default="")

    class Meta:
        abstract = True

    @property
    def rated_run_id(self) -> UUID:
        run_id = self.run_id or self.discarded_run_id
        assert run_id is not None
        return run_id


class FeedbackQuerySet(models.QuerySet["Feedback"]):
    def of_run(self, run_id: UUID) -> Self:
        return self.filter(Q(run=run_id) | Q(discarded_run=run_id))

    def of_thread(self, thread_id: UUID) -> Self:
        return self.filter(run__thread_id=thread_id)

    def given_by(self, giver: Giver) -> Self:
        return self.filter(**asdict(giver))

    def shown_to(self, caller: Caller) -> Self:
        return self.filter(source=Source.USER) if is_a_customer(caller) else self

    def oldest_first(self) -> Self:
        return self.order_by("created_at", "pk")

    def version(self) -> str:
        """For a page that updates itself. It changes whenever one of the rows does."""
        return "{n} {at}".format(**self.aggregate(n=Count("pk"), at=Max("created_at")))


class Feedback(AboutRun):
    feedback_id = models.UUIDField(primary_key=True, default=uuid4)
    source = models.CharField(max_length=8, choices=Source, default=Source.USER)
    score = models.FloatField(null=True, blank=True)
    comment = SealedTextField(blank=True, default="")
    # Those of LangSmith's `value`, `correction` and `metadata` that were given.
    details = ExactJSONField(default=dict)
    # Empty if the feedback is about the whole run.
    message_id = models.TextField(blank=True, default="")
    # When it was last given.
    created_at = models.DateTimeField(default=timezone.now)

    objects = FeedbackQuerySet.as_manager()

    class Meta:
        verbose_name_plural = "feedback"
        default_permissions = ("view", "delete")
        constraints = [
            # It is also the index of a run's feedback, and of its feedback with one key.
            models.UniqueConstraint(
                fields=["run", "key", "message_id", "source", "made_by", "tenant"],
                name="agentseek_feedback_once",
            )
        ]
        indexes = [
            models.Index(fields=["created_at"], name="agentseek_feedback_created"),
            models.Index(fields=["key", "created_at"], name="agentseek_feedback_key"),
            models.Index(fields=["key", "score", "created_at"], name="agentseek_feedback_score"),
            models.Index(
                fields=["created_at"], condition=~Q(comment=""), name="agentseek_feedback_comment"
            ),
            models.Index(fields=["made_by"], name="agentseek_feedback_maker"),
            models.Index(fields=["tenant"], name="agentseek_feedback_tenant"),
        ]

    def __str__(self) -> str:
        return str(self.pk)

    @property
    def giver(self) -> Giver:
        return Giver(self.source, self.made_by, self.tenant)

    def as_json(self) -> dict[str, Any]:
        return {
            "feedback_id": self.pk,
            "run_id": self.rated_run_id,
            "key": self.key,
            "score": self.score,
            "comment": self.comment or None,
            "message_id": self.message_id or None,
            **{name: self.details.get(name) for name in DETAILS},
            "source": self.source,
            "created_at": self.created_at,
        }

    def as_json_with_user(self) -> dict[str, Any]:
        """For the project's own code and files. The API names nobody."""
        return self.as_json() | {"user": self.made_by or None}


class FeedbackToken(AboutRun):
    """What one URL of a `feedback` event allows. See `runs.feedback.tokens`."""

    # A hash of the token, so that the table gives no URL away.
    digest = models.CharField(max_length=64, primary_key=True)
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["run"], name="agentseek_token_of_run")]

    @property
    def giver(self) -> Giver:
        return Giver(Source.USER, self.made_by, self.tenant)
