from django.db import migrations, models

SIGNAL = models.CharField(
    blank=True,
    choices=[("run_paused", "run_paused"), ("run_ended", "run_ended")],
    db_default="",
    default="",
    max_length=16,
)


class Migration(migrations.Migration):
    dependencies = [("agentseek_runs", "0015_api_keys")]

    operations = [
        migrations.AlterModelOptions(
            name="delivery",
            options={
                "permissions": [("retry_delivery", "Can retry a delivery")],
                "verbose_name_plural": "deliveries",
            },
        ),
        # On SQLite, `AddField` would copy the whole table for a column that is not nullable.
        migrations.SeparateDatabaseAndState(
            state_operations=[migrations.AddField("delivery", "signal", SIGNAL)],
            database_operations=[
                migrations.RunSQL(
                    "ALTER TABLE agentseek_runs_delivery ADD COLUMN signal varchar(16) DEFAULT '' NOT NULL",
                    "ALTER TABLE agentseek_runs_delivery DROP COLUMN signal",
                    hints={"model_name": "delivery"},
                )
            ],
        ),
    ]
