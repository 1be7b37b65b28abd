import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import agentseek.core.db.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_runs", "0032_versions_of_runs"),
    ]

    operations = [
        migrations.CreateModel(
            name="DiscardedRun",
            fields=[
                ("run_id", models.UUIDField(primary_key=True, serialize=False)),
                ("group", models.JSONField()),
                ("customer", models.BinaryField(null=True)),
                ("made_by", models.TextField(db_index=True)),
                ("tenant", models.TextField(db_index=True)),
                ("discarded_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Feedback",
            fields=[
                ("key", models.TextField()),
                ("made_by", models.TextField(blank=True, default="")),
                ("tenant", models.TextField(blank=True, default="")),
                (
                    "feedback_id",
                    models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False),
                ),
                (
                    "source",
                    models.CharField(
                        choices=[("user", "User"), ("judge", "Judge")], default="user", max_length=8
                    ),
                ),
                ("score", models.FloatField(blank=True, null=True)),
                ("comment", models.TextField(blank=True, default="")),
                ("details", agentseek.core.db.fields.ExactJSONField(default=dict)),
                ("message_id", models.TextField(blank=True, default="")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "discarded_run",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="%(class)s",
                        to="agentseek_runs.discardedrun",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="%(class)s",
                        to="agentseek_runs.run",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "feedback",
                "default_permissions": ("view", "delete"),
                "indexes": [
                    models.Index(fields=["created_at"], name="agentseek_feedback_created"),
                    models.Index(fields=["key", "created_at"], name="agentseek_feedback_key"),
                    models.Index(
                        fields=["key", "score", "created_at"], name="agentseek_feedback_score"
                    ),
                    models.Index(
                        condition=models.Q(("comment", ""), _negated=True),
                        fields=["created_at"],
                        name="agentseek_feedback_comment",
                    ),
                    models.Index(fields=["made_by"], name="agentseek_feedback_maker"),
                    models.Index(fields=["tenant"], name="agentseek_feedback_tenant"),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("run", "key", "message_id", "source", "made_by", "tenant"),
                        name="agentseek_feedback_once",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="FeedbackToken",
            fields=[
                ("key", models.TextField()),
                ("made_by", models.TextField(blank=True, default="")),
                ("tenant", models.TextField(blank=True, default="")),
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("expires_at", models.DateTimeField(db_index=True)),
                (
                    "discarded_run",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="%(class)s",
                        to="agentseek_runs.discardedrun",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="%(class)s",
                        to="agentseek_runs.run",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["run"], name="agentseek_token_of_run")],
            },
        ),
    ]
