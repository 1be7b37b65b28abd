"""The store's items, and the vectors by which semantic search finds them."""

from collections.abc import Iterator
from datetime import UTC
from hashlib import sha256
from typing import Any, Self
from uuid import UUID

from django.db import connections, models
from django.db.models import Q, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Concat, Now, StrIndex
from django.db.models.lookups import GreaterThan
from langchain_core.utils.iter import batch_iterate

from agentseek.core import clock
from agentseek.core.auth.sign_in_limits import SignInAttempts  # noqa: F401 (its table is in this app)
from agentseek.core.config.options import options
from agentseek.core.db.bridge import atomic
from agentseek.core.db.fields import ExactJSONField
from agentseek.core.db.sealed_fields import unless_unreadable
from agentseek.core.encoding import jsonable
from agentseek.core.encryption import records  # noqa: F401 (the tables of keys are in this app)
from agentseek.core.labels import label
from agentseek.store import namespaces
from agentseek.store.filters import ComparableField
from agentseek.store.vectors import VectorField, made_by_model

# Rows in one statement, well within every database's limit on parameters.
BATCH = 500
# An item's `indexed_with` after a put with `index=False`, and after one with no `store.index`.
NEVER_INDEXED, NOT_YET_INDEXED = "never", "not yet"


def item_id(namespace: namespaces.Namespace, key: str) -> UUID:
    """A digest, because a namespace and a key may not fit in an index entry."""
    name = namespaces.to_path(namespace) + b"\0" + key.encode(errors="surrogatepass")
    return UUID(bytes=sha256(name).digest()[:16])


def _under(prefix: namespaces.Namespace) -> Q:
    return Q(path__gte=namespaces.to_path(prefix), path__lt=namespaces.path_after(prefix))


def _naming(identity: str) -> Q:
    """The namespace has one of the user's labels. On SQLite, `contains` would ignore case."""
    dotted = Concat(Value("."), "namespace", Value("."), output_field=models.TextField())
    found = [
        GreaterThan(StrIndex(dotted, Value(f".{x}.")), 0) for x in namespaces.labels_of(identity)
    ]
    return Q(*found, _connector=Q.OR)


class ItemQuerySet(models.QuerySet["Item"]):
    def live(self) -> Self:
        return self.filter(Q(expires_at=None) | Q(expires_at__gt=clock.now()))

    def expired(self) -> Self:
        return self.filter(expires_at__lte=clock.now())

    def under(self, prefix: namespaces.Namespace) -> Self:
        return self.filter(_under(prefix)) if prefix else self

    def in_stored_order(self) -> "ItemQuerySet":
        """The same items, for a scan. In an index's order, SQLite reads each page many times."""
        if connections[self.db].vendor != "sqlite" or not self.query.has_filters():
            return self
        own = RawSQL(f"{self.model._meta.db_table}.rowid", [], models.IntegerField())
        rows = self.values_list(RawSQL("rowid", [], models.IntegerField()))
        return Item.objects.using(self.db).alias(rowid=own).filter(rowid__in=rows)

    def owned_by(self, identity: str) -> Self:
        """What the user put under a namespace that names them, and the earlier items of theirs."""
        if not identity:
            return self.none()
        own = Q(made_by=label(identity)) & _naming(identity)
        # A user who is called `users` does not inherit everybody's home.
        for prefix in (
            namespaces.home_of(identity),
            *((x,) for x in namespaces.labels_of(identity) - {namespaces.USERS}),
        ):
            own |= Q(made_by=None) & _under(prefix)
        return self.filter(own)

    def naming(self, name: str) -> Self:
        return self.filter(_naming(name))

    def not_planted_on(self, identity: str) -> Self:
        """Without what other users put, on nobody's word, under a namespace that names this one.

        Such a put cannot be refused: Bob's `("ann", "bob")` looks like his `("notes", "bob")`.
        """
        return self.exclude(Q(is_unchecked=True) & ~Q(made_by=label(identity)) & _naming(identity))

    def exported(self) -> Iterator[dict[str, Any]]:
        """Each item as JSON, by namespace. Only a few are in memory at a time."""
        ids = list(self.order_by("path", "key").values_list("pk", flat=True))
        for some in batch_iterate(50, ids):
            rows = self.defer("comparable").in_bulk(some)
            for row in (rows[id] for id in some if id in rows):
                yield jsonable(row.public() | {"expires_at": row.expires_at})

    def erase(self, limit: int = BATCH, skip_locked: bool = False) -> int:
        """Delete up to `limit` of these items, with their vectors, and say how many."""
        with atomic(self.db):
            # The lock keeps a concurrent put from adding vectors to an item that is going.
            locked = self.select_for_update(skip_locked=skip_locked)
            ids = list(locked.values_list("pk", flat=True)[:limit])
            for some in batch_iterate(BATCH, ids):
                Item.objects.using(self.db).filter(pk__in=some).only("pk").delete()
        return len(ids)


class Item(models.Model):
    id = models.UUIDField(primary_key=True, editable=False)
    namespace = models.TextField(help_text="The labels, joined by periods.")
    key = models.TextField()
    value = ExactJSONField()
    created_at = models.DateTimeField()
    updated_at = models.DateTimeField()
    ttl = models.DurationField("time to live", null=True, blank=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    # Who put the item. Empty if that was no user, and null from before makers were recorded.
    made_by = models.CharField(max_length=255, null=True, blank=True)  # noqa: DJ001
    tenant = models.CharField(max_length=255, null=True, blank=True)  # noqa: DJ001
    # A user put the item through the API, and no auth handler approved of the namespace.
    is_unchecked = models.BooleanField(default=False, db_default=False)
    # The put's own `index`, if it named fields.
    index_fields = ExactJSONField(null=True, is_secret=False, editable=False)
    # The id of an `IndexSetup`, NEVER_INDEXED or NOT_YET_INDEXED. Null for an earlier item.
    indexed_with = models.CharField(max_length=16, null=True, editable=False)  # noqa: DJ001
    # If embedding the item in the background has failed: how often, and when to try again.
    refusals = models.PositiveSmallIntegerField(null=True, editable=False)
    retry_at = models.DateTimeField(null=True, editable=False)
    # The namespace and the value again, in the forms that searches use.
    path = models.BinaryField()
    comparable = ComparableField(editable=False)

    objects = ItemQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["path"], name="agentseek_store_path"),
            models.Index(fields=["updated_at"], name="agentseek_store_updated"),
            models.Index(
                fields=["expires_at"],
                name="agentseek_store_expiry",
                condition=Q(expires_at__isnull=False),
            ),
            models.Index(fields=["made_by", "path"], name="agentseek_store_maker"),
            models.Index(fields=["tenant"], name="agentseek_store_tenant"),
            models.Index(fields=["indexed_with"], name="agentseek_store_setup"),
            models.Index(
                fields=["retry_at"],
                name="agentseek_store_retry",
                condition=Q(retry_at__isnull=False),
            ),
        ]

    def __str__(self) -> str:
        return f"{self.namespace}: {self.key}"

    def public(self) -> dict[str, Any]:
        """The fields of LangGraph's `Item`."""
        return {
            "namespace": namespaces.from_path(self.path),
            "key": self.key,
            "value": self.value,
            "created_at": self.created_at.astimezone(UTC),
            "updated_at": self.updated_at.astimezone(UTC),
        }

    def readable_value(self) -> Any:
        """The value, or None if it cannot be decrypted."""
        with unless_unreadable():
            return self.value
        return None


class EmbeddingModel(models.Model):
    """Only the vectors of one model can be compared."""

    id = models.CharField(primary_key=True, max_length=16)
    name = models.TextField(help_text="As `store.index.embed` has it.")
    dims = models.PositiveIntegerField()
    # The model's vector for a fixed sentence, unless it would not give one.
    probe = models.JSONField(null=True)
    first_used_at = models.DateTimeField(db_default=Now())

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class IndexSetup(models.Model):
    """A model together with a value of `store.index.fields`."""

    id = models.CharField(primary_key=True, max_length=16)
    model = models.ForeignKey(EmbeddingModel, models.PROTECT, related_name="+")
    first_used_at = models.DateTimeField(db_default=Now())
    # Each process that has this setup keeps putting this time off.
    used_until = models.DateTimeField(null=True)
    # The lease of the one process that embeds items in the background.
    holder = models.UUIDField(null=True)
    held_until = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.pk


class EarlierVectors(models.Model):
    """One row, in a database that had vectors before their model was recorded."""

    is_checked = models.BooleanField(default=False)
    # The setup that turned out to reproduce the earlier vectors.
    setup = models.ForeignKey(IndexSetup, models.PROTECT, null=True, related_name="+")

    class Meta:
        verbose_name_plural = "earlier vectors"
        default_permissions = ()


class EmbeddingQuerySet(models.QuerySet["Embedding"]):
    def of(self, model_id: str, dims: int) -> Self:
        return self.filter(RawSQL(*made_by_model(model_id, dims), models.BooleanField()))


class Embedding(models.Model):
    item = models.ForeignKey(Item, models.CASCADE, related_name="embeddings")
    # The id of its `EmbeddingModel`. Null for one of the `EarlierVectors`.
    model = models.CharField(max_length=16, null=True)  # noqa: DJ001
    dims = models.PositiveIntegerField()
    vector = VectorField()

    objects = EmbeddingQuerySet.as_manager()


class CacheEntry(models.Model):
    """A value of `langgraph_sdk.cache`."""

    # A digest of the key, which may be long, or hold a token.
    id = models.UUIDField(primary_key=True, editable=False)
    value = ExactJSONField(null=True)
    stored_at = models.DateTimeField()
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        verbose_name_plural = "cache entries"
        default_permissions = ()


def items() -> ItemQuerySet:
    """Every item in the project's database, expired ones too."""
    return Item.objects.using(options().database)
