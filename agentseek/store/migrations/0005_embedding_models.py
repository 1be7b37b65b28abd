from typing import Any

from django.db import migrations, models
from django.db.models.functions import Now

import agentseek.core.db.fields


def note_earlier_vectors(apps: Any, schema_editor: Any) -> None:
    alias = schema_editor.connection.alias
    if apps.get_model("agentseek_store", "Embedding").objects.using(alias).exists():
        apps.get_model("agentseek_store", "EarlierVectors").objects.using(alias).create()


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_store", "0004_makers"),
    ]

    operations = [
        migrations.CreateModel(
            name="EmbeddingModel",
            fields=[
                ("id", models.CharField(max_length=16, primary_key=True, serialize=False)),
                ("name", models.TextField(help_text="As `store.index.embed` has it.")),
                ("dims", models.PositiveIntegerField()),
                ("probe", models.JSONField(null=True)),
                ("first_used_at", models.DateTimeField(db_default=Now())),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="IndexSetup",
            fields=[
                ("id", models.CharField(max_length=16, primary_key=True, serialize=False)),
                (
                    "model",
                    models.ForeignKey(
                        "agentseek_store.embeddingmodel", models.PROTECT, related_name="+"
                    ),
                ),
                ("first_used_at", models.DateTimeField(db_default=Now())),
                ("used_until", models.DateTimeField(null=True)),
                ("holder", models.UUIDField(null=True)),
                ("held_until", models.DateTimeField(null=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="EarlierVectors",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("is_checked", models.BooleanField(default=False)),
                (
                    "setup",
                    models.ForeignKey(
                        "agentseek_store.indexsetup", models.PROTECT, null=True, related_name="+"
                    ),
                ),
            ],
            options={"verbose_name_plural": "earlier vectors", "default_permissions": ()},
        ),
        migrations.AddField("embedding", "model", models.CharField(max_length=16, null=True)),
        migrations.AddField(
            "item", "index_fields", agentseek.core.db.fields.ExactJSONField(null=True)
        ),
        migrations.AddField(
            "item", "indexed_with", models.CharField(editable=False, max_length=16, null=True)
        ),
        migrations.AddField(
            "item", "refusals", models.PositiveSmallIntegerField(editable=False, null=True)
        ),
        migrations.AddField("item", "retry_at", models.DateTimeField(editable=False, null=True)),
        migrations.RunPython(
            note_earlier_vectors, migrations.RunPython.noop, hints={"model_name": "embedding"}
        ),
    ]
