from django.db import migrations, models

import checkpoints.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_checkpoints", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="TranscriptRow",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("thread_id", checkpoints.fields.KeyField()),
                ("scope", checkpoints.fields.KeyField()),
                ("transcript_id", checkpoints.fields.KeyField()),
                ("seq", models.IntegerField()),
                ("parent_id", checkpoints.fields.KeyField(default="")),
                ("fork_seq", models.IntegerField(default=0)),
                ("channel", models.TextField()),
                ("message_id", models.TextField(default="")),
                ("kind", models.TextField(default="")),
                ("value", models.BinaryField(default=b"")),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("thread_id", "scope", "transcript_id", "seq"),
                        name="agentseek_transcript_key",
                    )
                ],
            },
        ),
    ]
