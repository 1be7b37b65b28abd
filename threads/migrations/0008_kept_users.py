from django.db import migrations, models

from agentseek.core.db.fields import ExactJSONField


class Migration(migrations.Migration):
    dependencies = [("agentseek_threads", "0007_waits")]

    operations = [
        migrations.AddField("thread", "kept_secrets", ExactJSONField(null=True, serialize=False)),
        migrations.AddField(
            "thread", "kept_by", models.TextField(blank=True, null=True, serialize=False)
        ),
        migrations.AddField(
            "thread", "kept_at", models.DateTimeField(blank=True, null=True, serialize=False)
        ),
        migrations.AddField(
            "thread", "kept_for", models.UUIDField(blank=True, null=True, serialize=False)
        ),
    ]
