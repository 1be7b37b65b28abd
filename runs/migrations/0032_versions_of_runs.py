from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_runs", "0031_paused_threads"),
    ]

    operations = [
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
                ("assistant_id", models.UUIDField()),
                ("dimension", models.CharField(max_length=32)),
                ("version", models.CharField(max_length=16)),
                ("rollout", models.PositiveIntegerField()),
                ("day", models.DateField()),
                ("score_key", models.TextField()),
                ("count", models.BigIntegerField(default=0)),
                ("samples", models.JSONField(default=dict)),
                ("updated_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        fields=["assistant_id", "dimension", "day"], name="agentseek_version_total"
                    )
                ],
            },
        ),
    ]
