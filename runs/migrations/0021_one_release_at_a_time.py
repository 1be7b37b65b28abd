from typing import Any

from django.db import migrations, models


class RemoveFieldQuickly(migrations.RemoveField):
    """SQLite would rewrite every row, so there the column stays unused. It has a default."""

    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        if schema_editor.connection.vendor != "sqlite":
            super().database_forwards(app_label, schema_editor, *states)

    def database_backwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        if schema_editor.connection.vendor != "sqlite":
            super().database_backwards(app_label, schema_editor, *states)


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_runs", "0020_keyed_digests"),
    ]

    operations = [
        migrations.AlterField(
            model_name="worker", name="graphs", field=models.JSONField(default=list)
        ),
        migrations.AlterField(
            model_name="worker",
            name="run_timeout_seconds",
            field=models.FloatField(default=86400),
            preserve_default=False,
        ),
        RemoveFieldQuickly(model_name="run", name="format"),
    ]
