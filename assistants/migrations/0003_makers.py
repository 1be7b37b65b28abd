from django.db import migrations, models

from agentseek.core.db.columns import add_column_for_new_rows


class Migration(migrations.Migration):
    dependencies = [("agentseek_assistants", "0002_declared_and_based_on")]

    operations = [
        add_column_for_new_rows(
            "assistant", "made_by", models.TextField(blank=True, default="", null=True)
        ),
        add_column_for_new_rows(
            "assistant", "tenant", models.TextField(blank=True, default="", null=True)
        ),
        migrations.AddIndex(
            "assistant", models.Index(fields=["made_by"], name="agentseek_assistant_maker")
        ),
    ]
