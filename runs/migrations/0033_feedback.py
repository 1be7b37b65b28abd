import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_runs", "0032_versions_of_runs"),
    ]

    operations = [
        migrations.CreateModel(
            name="Feedback",
            fields=[
                (
                    "feedback_id",
                    models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False),
                ),
                ("key", models.TextField()),
                ("score", models.FloatField(blank=True, null=True)),
                ("comment", models.TextField(blank=True, default="")),
                ("message_id", models.TextField(blank=True, default="")),
                ("made_by", models.TextField(blank=True, default="")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="feedback",
                        to="agentseek_runs.run",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "feedback",
            },
        ),
    ]
