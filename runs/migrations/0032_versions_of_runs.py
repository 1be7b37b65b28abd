import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_assistants", "0004_rollouts"),
        ("agentseek_runs", "0031_paused_threads"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="run",
            options={
                "permissions": [
                    ("cancel_run", "Can cancel a run"),
                    ("retry_run", "Can retry a run"),
                    ("export_run", "Can export runs"),
                ]
            },
        ),
        migrations.CreateModel(
            name="Observation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("group", models.JSONField()),
                ("score_key", models.TextField()),
                ("added", models.JSONField()),
                ("removed", models.JSONField(null=True)),
                ("waits_for", models.UUIDField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="run",
            name="assistant_version",
            field=models.IntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="rejections",
            field=models.IntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="rollout",
            field=models.IntegerField(blank=True, null=True),
        ),
        migrations.CreateModel(
            name="VersionTotal",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("dimension", models.CharField(max_length=32)),
                ("version", models.CharField(max_length=16)),
                ("period", models.CharField(max_length=32)),
                ("score_key", models.TextField()),
                ("count", models.BigIntegerField(default=0)),
                ("samples", models.JSONField(default=dict)),
                ("created_at", models.DateTimeField()),
                ("updated_at", models.DateTimeField()),
                (
                    "assistant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agentseek_assistants.assistant",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        fields=["assistant", "dimension", "period", "score_key"],
                        name="agentseek_version_total",
                    ),
                    models.Index(fields=["period"], name="agentseek_version_period"),
                ],
            },
        ),
    ]
