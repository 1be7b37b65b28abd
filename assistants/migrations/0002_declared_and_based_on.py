from django.db import migrations, models

import agentseek.core.db.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_assistants", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="assistant",
            name="declared",
            field=agentseek.core.db.fields.ExactJSONField(null=True),
        ),
        migrations.AddField(
            model_name="assistantversion",
            name="based_on",
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
    ]
