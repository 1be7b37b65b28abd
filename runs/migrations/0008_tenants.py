from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_runs", "0007_cron_last_failure"),
    ]

    operations = [
        migrations.CreateModel(
            name="RecentCreate",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tenant", models.TextField()),
                ("at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="RefusalCount",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.DateField()),
                ("tenant", models.TextField()),
                ("reason", models.CharField(max_length=32)),
                ("count", models.PositiveBigIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Tenant",
            fields=[
                ("name", models.TextField(blank=True, primary_key=True, serialize=False)),
                ("is_suspended", models.BooleanField(default=False)),
                ("concurrent_runs", models.PositiveIntegerField(blank=True, null=True)),
                ("queued_runs", models.PositiveIntegerField(blank=True, null=True)),
                ("runs_per_minute", models.PositiveIntegerField(blank=True, null=True)),
                ("tokens_per_run", models.PositiveBigIntegerField(blank=True, null=True)),
                ("tokens_per_day", models.PositiveBigIntegerField(blank=True, null=True)),
                ("usd_per_month", models.FloatField(blank=True, null=True)),
            ],
            options={
                "default_permissions": ("view", "change"),
            },
        ),
        migrations.AddField(
            model_name="run",
            name="priority",
            field=models.SmallIntegerField(db_default=0, default=0),
        ),
        migrations.AddIndex(
            model_name="recentcreate",
            index=models.Index(fields=["tenant", "at"], name="agentseek_recent_create"),
        ),
        migrations.AddConstraint(
            model_name="refusalcount",
            constraint=models.UniqueConstraint(
                fields=("day", "tenant", "reason"), name="agentseek_refusal"
            ),
        ),
    ]
