from django.db import migrations, models

from agentseek.core.db.indexes import AddIndexOnline


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("agentseek_threads", "0010_asks_nobody")]

    operations = [
        AddIndexOnline(
            "thread",
            models.Index(
                fields=["resting_status", "asks_nobody", "state_updated_at"],
                condition=models.Q(asks_nobody=None, resting_status="interrupted"),
                name="agentseek_thread_asking",
            ),
        ),
    ]
