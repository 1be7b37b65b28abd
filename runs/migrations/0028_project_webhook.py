from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agentseek_runs", "0023_expiring_events_index")]

    operations = [
        migrations.AddField(
            model_name="delivery",
            name="ending",
            field=models.CharField(blank=True, max_length=16, null=True),
        ),
    ]
