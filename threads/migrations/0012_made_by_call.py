from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agentseek_threads", "0011_asking_index")]

    operations = [
        migrations.AddField(
            "thread", "made_by_call", models.UUIDField(blank=True, null=True, serialize=False)
        ),
    ]
