from django.db import migrations, models

import agentseek.core.db.fields
import checkpoints.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Blob",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "thread_id",
                        "blob_id",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("thread_id", checkpoints.fields.KeyField()),
                ("blob_id", models.BigIntegerField()),
                ("base_id", models.BigIntegerField()),
                ("number", models.IntegerField()),
                ("weight", models.BigIntegerField()),
                ("size", models.BigIntegerField()),
                ("channel", models.TextField()),
                ("kind", models.TextField()),
                ("data", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("thread_id", checkpoints.fields.KeyField()),
                ("scope", checkpoints.fields.KeyField()),
                ("checkpoint_id", checkpoints.fields.KeyField()),
                ("checkpoint_ns", models.TextField()),
                ("parent_id", checkpoints.fields.KeyField()),
                ("run_id", models.TextField()),
                ("metadata", agentseek.core.db.fields.SearchableJSONField()),
                ("channels", models.TextField()),
                ("header", models.BinaryField()),
                ("inline", models.BinaryField()),
                ("is_remnant", models.BooleanField(db_default=False)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("thread_id", "scope", "checkpoint_id"),
                        name="agentseek_checkpoint_key",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Write",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("thread_id", checkpoints.fields.KeyField()),
                ("scope", checkpoints.fields.KeyField()),
                ("checkpoint_id", checkpoints.fields.KeyField()),
                ("task_id", checkpoints.fields.KeyField()),
                ("idx", models.IntegerField()),
                ("run_id", checkpoints.fields.KeyField()),
                ("task_path", models.TextField()),
                ("channel", models.TextField()),
                ("kind", models.TextField()),
                ("value", models.BinaryField(null=True)),
                ("blob_id", models.BigIntegerField()),
                ("is_remnant", models.BooleanField(db_default=False)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("thread_id", "scope", "checkpoint_id", "task_id", "idx", "run_id"),
                        name="agentseek_write_key",
                    )
                ],
            },
        ),
    ]
