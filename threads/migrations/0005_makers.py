from django.db import migrations, models

from agentseek.core.db.columns import add_column_for_new_rows


class Migration(migrations.Migration):
    dependencies = [("agentseek_threads", "0004_tenants")]

    operations = [
        add_column_for_new_rows(
            "thread", "made_by", models.TextField(blank=True, default="", null=True)
        ),
        add_column_for_new_rows(
            "thread", "tenant", models.TextField(blank=True, default="", null=True)
        ),
    ]
