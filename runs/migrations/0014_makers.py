from django.db import migrations, models

from agentseek.core.db.columns import add_column_for_new_rows


class Migration(migrations.Migration):
    dependencies = [("agentseek_runs", "0013_estimated_calls")]

    operations = [
        add_column_for_new_rows(
            "cron", "made_by", models.TextField(blank=True, default="", null=True)
        ),
        add_column_for_new_rows(
            "cron", "tenant", models.TextField(blank=True, default="", null=True)
        ),
        migrations.AddIndex("cron", models.Index(fields=["made_by"], name="agentseek_cron_maker")),
    ]
