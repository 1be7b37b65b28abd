import django.db.models.deletion
from django.db import migrations, models

import agentseek.core.db.fields
import agentseek.store.filters
import agentseek.store.vectors


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Item",
            fields=[
                ("id", models.UUIDField(editable=False, primary_key=True, serialize=False)),
                ("namespace", models.TextField(help_text="The labels, joined by periods.")),
                ("key", models.TextField()),
                ("value", agentseek.core.db.fields.ExactJSONField()),
                ("created_at", models.DateTimeField()),
                ("updated_at", models.DateTimeField()),
                ("ttl", models.DurationField(blank=True, null=True, verbose_name="time to live")),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
                ("path", models.BinaryField()),
                ("comparable", agentseek.store.filters.ComparableField(editable=False)),
            ],
            options={
                "indexes": [
                    models.Index(fields=["path"], name="agentseek_store_path"),
                    models.Index(fields=["updated_at"], name="agentseek_store_updated"),
                    models.Index(
                        condition=models.Q(("expires_at__isnull", False)),
                        fields=["expires_at"],
                        name="agentseek_store_expiry",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Embedding",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("dims", models.PositiveIntegerField()),
                ("vector", agentseek.store.vectors.VectorField()),
                (
                    "item",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="embeddings",
                        to="agentseek_store.item",
                    ),
                ),
            ],
        ),
    ]
