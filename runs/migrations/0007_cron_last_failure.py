from django.db import migrations

import agentseek.core.db.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_runs", "0006_saved_results"),
    ]

    operations = [
        migrations.AddField(
            model_name="cron",
            name="last_failure",
            field=agentseek.core.db.fields.ExactJSONField(null=True),
        ),
    ]
