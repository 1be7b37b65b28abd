from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_runs", "0004_traces_and_usage"),
    ]

    operations = [
        migrations.AddField(
            model_name="delivery",
            name="user_id",
            field=models.TextField(blank=True, db_default=""),
        ),
        migrations.AddField(
            model_name="run",
            name="group_size",
            field=models.IntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="worker",
            name="graphs",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="is_dead",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="worker",
            name="run_timeout_seconds",
            field=models.FloatField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="runs_at_loss",
            field=models.JSONField(blank=True, null=True),
        ),
    ]
