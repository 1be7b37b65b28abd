from uuid import uuid4

from django.db import models
from django.utils import timezone

from agentseek.core.auth.api_keys import digest_of, new_key
from agentseek.core.db.bridge import atomic
from agentseek.core.errors import Invalid
from agentseek.core.labels import label

_ENDING_LENGTH = 4


class ApiKeyQuerySet(models.QuerySet["ApiKey"]):
    def issue(self, name: str) -> str:
        """Make a key and return its text, which is not stored."""
        if not name or name != name.strip() or not name.isprintable() or name != label(name):
            raise Invalid(
                "A key's name is 1 to 255 printable characters, with no space at either end."
            )
        key = new_key()
        with atomic():
            self.create(name=name, digest=digest_of(key), ending=key[-_ENDING_LENGTH:])
        return key

    def name_of(self, keys: list[str]) -> str | None:
        """The name of the first of these keys that is valid."""
        digests = [digest_of(key) for key in keys]
        names = dict(self.filter(digest__in=digests, revoked_at=None).values_list("digest", "name"))
        return next((names[digest] for digest in digests if digest in names), None)

    def revoke(self) -> int:
        with atomic():
            return self.filter(revoked_at=None).update(revoked_at=timezone.now())


class ApiKey(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid4)
    # The tenant. Several keys may share a name, so that one can replace another with no gap.
    name = models.TextField()
    digest = models.CharField(max_length=64, unique=True)
    # The key's last characters, by which an operator tells it from others of the same name.
    ending = models.CharField(max_length=_ENDING_LENGTH)
    created_at = models.DateTimeField(default=timezone.now)
    revoked_at = models.DateTimeField(null=True, blank=True)

    objects = ApiKeyQuerySet.as_manager()

    class Meta:
        verbose_name = "API key"
        default_permissions = ("view",)
        permissions = [("revoke_apikey", "Can revoke API key")]

    def __str__(self) -> str:
        return f"{self.name} (…{self.ending})"
