from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_threads", "0002_playground_permission"),
    ]

    operations = [
        migrations.AddField(
            model_name="thread",
            name="copied_from",
            field=models.UUIDField(blank=True, null=True),
        ),
    ]
