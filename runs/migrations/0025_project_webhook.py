from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agentseek_runs", "0024_waits")]

    operations = [
        migrations.AddField(
            model_name="delivery",
            name="ending",
            field=models.CharField(blank=True, max_length=16, null=True),
        ),
    ]
