from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_assistants", "0003_makers"),
    ]

    operations = [
        migrations.AddField(
            model_name="assistant",
            name="rollout_percent",
            field=models.FloatField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="assistant",
            name="rollout_version",
            field=models.IntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="assistant",
            name="rollouts",
            field=models.IntegerField(blank=True, null=True),
        ),
    ]
