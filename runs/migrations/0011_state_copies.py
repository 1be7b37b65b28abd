from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_runs", "0010_graph_versions"),
    ]

    operations = [
        migrations.AddField(
            model_name="event",
            name="whole_size",
            field=models.PositiveBigIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="format",
            field=models.SmallIntegerField(db_default=1, default=2),
        ),
    ]
