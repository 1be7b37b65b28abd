from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agentseek_threads", "0009_kept_users_index")]

    operations = [
        migrations.AddField("thread", "asks_nobody", models.BooleanField(blank=True, null=True)),
    ]
