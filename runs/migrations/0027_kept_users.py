from django.db import migrations, models

from agentseek.core.db.fields import ExactJSONField


class Migration(migrations.Migration):
    dependencies = [("agentseek_runs", "0026_project_webhook_indexes")]

    operations = [
        migrations.AddField("run", "kept_secrets", ExactJSONField(null=True, serialize=False)),
        migrations.AddField(
            "run", "kept_by", models.TextField(blank=True, null=True, serialize=False)
        ),
        migrations.AddField(
            "run", "kept_at", models.DateTimeField(blank=True, null=True, serialize=False)
        ),
    ]
