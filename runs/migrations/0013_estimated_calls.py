from django.db import migrations, models


def add_estimated_calls(model_name: str) -> migrations.SeparateDatabaseAndState:
    """On SQLite, `AddField` would copy the whole table for a column that is not nullable."""
    table = f"agentseek_runs_{model_name}"
    field = models.BigIntegerField(db_default=0, default=0)
    return migrations.SeparateDatabaseAndState(
        state_operations=[migrations.AddField(model_name, "estimated_calls", field)],
        database_operations=[
            migrations.RunSQL(
                f"ALTER TABLE {table} ADD COLUMN estimated_calls bigint DEFAULT 0 NOT NULL",
                f"ALTER TABLE {table} DROP COLUMN estimated_calls",
                hints={"model_name": model_name},
            )
        ],
    )


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_runs", "0012_finished_tasks_and_copied_records"),
    ]

    operations = [add_estimated_calls(x) for x in ("modelcall", "dailyusage", "monthlyusage")]
