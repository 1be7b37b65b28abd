from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agentseek_runs", "0021_one_release_at_a_time")]

    operations = [
        migrations.AddField(
            model_name="event", name="expires_at", field=models.DateTimeField(blank=True, null=True)
        ),
    ]
