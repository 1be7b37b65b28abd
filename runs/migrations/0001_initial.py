import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import agentseek.core.db.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("agentseek_assistants", "0001_initial"),
        ("agentseek_threads", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("name", models.CharField(max_length=255, primary_key=True, serialize=False)),
                ("slots", models.PositiveIntegerField()),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("expires_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                (
                    "delivery_id",
                    models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False),
                ),
                ("run_id", models.UUIDField(db_index=True)),
                ("thread_id", models.UUIDField()),
                ("is_stateless", models.BooleanField(default=False)),
                ("receiver", models.TextField()),
                ("secrets", agentseek.core.db.fields.ExactJSONField(null=True)),
                ("payload", models.BinaryField(null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("delivered", "Delivered"),
                            ("failed", "Failed"),
                        ],
                        default="pending",
                        max_length=16,
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("last_error", models.TextField(blank=True)),
                (
                    "next_attempt_at",
                    models.DateTimeField(blank=True, default=django.utils.timezone.now, null=True),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
            ],
            options={
                "verbose_name": "webhook delivery",
                "verbose_name_plural": "webhook deliveries",
                "permissions": [("retry_delivery", "Can retry a webhook delivery")],
                "indexes": [
                    models.Index(
                        condition=models.Q(("next_attempt_at__isnull", False)),
                        fields=["next_attempt_at"],
                        name="agentseek_delivery_due",
                    ),
                    models.Index(
                        fields=["status", "finished_at"], name="agentseek_delivery_finished"
                    ),
                    models.Index(fields=["created_at"], name="agentseek_delivery_created"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("thread_id", models.UUIDField()),
                ("run_id", models.UUIDField()),
                ("first_id", models.PositiveBigIntegerField()),
                ("count", models.PositiveIntegerField()),
                ("last_seq", models.PositiveBigIntegerField()),
                ("data", models.BinaryField()),
            ],
            options={
                "verbose_name": "event batch",
                "verbose_name_plural": "event batches",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("thread_id", "last_seq"), name="agentseek_event_seq"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Cron",
            fields=[
                ("cron_id", models.UUIDField(primary_key=True, serialize=False)),
                ("user_id", models.TextField(blank=True, null=True)),
                ("schedule", models.CharField(max_length=255)),
                ("timezone", models.CharField(blank=True, max_length=255, null=True)),
                ("end_time", models.DateTimeField(blank=True, null=True)),
                ("enabled", models.BooleanField(default=True)),
                ("next_run_date", models.DateTimeField(blank=True, null=True)),
                ("payload", agentseek.core.db.fields.ExactJSONField(default=dict)),
                (
                    "metadata",
                    agentseek.core.db.fields.SearchableJSONField(blank=True, default=dict),
                ),
                ("on_run_completed", models.CharField(blank=True, max_length=16)),
                ("secrets", agentseek.core.db.fields.ExactJSONField(null=True)),
                ("last_fired_at", models.DateTimeField(blank=True, null=True)),
                ("last_run_id", models.UUIDField(blank=True, null=True)),
                ("last_error", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "assistant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="crons",
                        to="agentseek_assistants.assistant",
                    ),
                ),
                (
                    "thread",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="crons",
                        to="agentseek_threads.thread",
                    ),
                ),
            ],
            options={
                "permissions": [
                    ("pause_cron", "Can pause and resume a cron"),
                    ("fire_cron", "Can fire a cron at once"),
                ],
                "indexes": [
                    models.Index(fields=["next_run_date"], name="agentseek_cron_due"),
                    models.Index(fields=["created_at"], name="agentseek_cron_created"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("run_id", models.UUIDField(primary_key=True, serialize=False)),
                ("graph_id", models.CharField(max_length=255)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("running", "Running"),
                            ("success", "Success"),
                            ("error", "Error"),
                            ("timeout", "Timeout"),
                            ("interrupted", "Interrupted"),
                        ],
                        default="pending",
                        max_length=16,
                    ),
                ),
                (
                    "metadata",
                    agentseek.core.db.fields.SearchableJSONField(blank=True, default=dict),
                ),
                ("kwargs", agentseek.core.db.fields.ExactJSONField(default=dict)),
                ("multitask_strategy", models.CharField(default="enqueue", max_length=16)),
                ("secrets", agentseek.core.db.fields.ExactJSONField(null=True)),
                ("answers", agentseek.core.db.fields.ExactJSONField(null=True)),
                ("is_awaited", models.BooleanField(default=False)),
                ("run_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("is_head", models.BooleanField(default=False)),
                ("attempt", models.PositiveIntegerField(default=0)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("worker", models.CharField(blank=True, max_length=255)),
                ("earlier_attempts", agentseek.core.db.fields.ExactJSONField(null=True)),
                ("cancel_requested_at", models.DateTimeField(blank=True, null=True)),
                ("cancel_reason", models.CharField(blank=True, max_length=64)),
                ("seq_base", models.PositiveBigIntegerField(default=0)),
                ("event_count", models.PositiveBigIntegerField(default=0)),
                ("log_expires_at", models.DateTimeField(blank=True, null=True)),
                ("failure", agentseek.core.db.fields.ExactJSONField(null=True)),
                ("has_paused", models.BooleanField(default=False)),
                ("checkpoint_id", models.CharField(blank=True, max_length=64)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "assistant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="runs",
                        to="agentseek_assistants.assistant",
                    ),
                ),
                (
                    "thread",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="agentseek_threads.thread",
                    ),
                ),
            ],
            options={
                "permissions": [
                    ("cancel_run", "Can cancel a run"),
                    ("retry_run", "Can retry a run"),
                ],
                "indexes": [
                    models.Index(fields=["thread", "created_at"], name="agentseek_run_of_thread"),
                    models.Index(fields=["created_at"], name="agentseek_run_created"),
                    models.Index(fields=["status", "created_at"], name="agentseek_run_status"),
                    models.Index(
                        condition=models.Q(("ended_at__isnull", True)),
                        fields=["thread", "run_at"],
                        name="agentseek_run_active",
                    ),
                    models.Index(
                        condition=models.Q(("is_head", True), ("status", "pending")),
                        fields=["run_at"],
                        name="agentseek_run_claimable",
                    ),
                    models.Index(
                        condition=models.Q(("attempt__gt", 0), ("status", "pending")),
                        fields=["attempt"],
                        name="agentseek_run_requeued",
                    ),
                    models.Index(
                        condition=models.Q(("attempt__gt", 1)),
                        fields=["attempt"],
                        name="agentseek_run_retried",
                    ),
                    models.Index(
                        condition=models.Q(("log_expires_at__isnull", False)),
                        fields=["log_expires_at"],
                        name="agentseek_run_log_expires",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("is_head", True)),
                        fields=("thread",),
                        name="agentseek_run_one_head",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("is_head", True),
                            models.Q(("status", "running"), _negated=True),
                            _connector="OR",
                        ),
                        name="agentseek_run_head_runs",
                    ),
                ],
            },
        ),
    ]
