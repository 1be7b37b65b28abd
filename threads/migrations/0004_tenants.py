from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_threads", "0003_copied_from"),
    ]

    operations = [
        migrations.AddField(
            model_name="thread",
            name="fairness_group",
            field=models.TextField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="thread",
            name="run_priority",
            field=models.SmallIntegerField(blank=True, null=True),
        ),
    ]
