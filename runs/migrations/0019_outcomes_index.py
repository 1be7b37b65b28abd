from django.db import migrations, models

from agentseek.core.db.indexes import AddIndexOnline


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("agentseek_runs", "0018_outcomes")]

    operations = [
        AddIndexOnline(
            model_name="delivery",
            index=models.Index(fields=["thread_id"], name="agentseek_delivery_thread"),
        ),
    ]
