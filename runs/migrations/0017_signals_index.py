from django.db import migrations, models

from agentseek.core.db.indexes import AddIndexOnline


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("agentseek_runs", "0016_signals_in_the_outbox")]

    operations = [
        AddIndexOnline(
            model_name="delivery",
            index=models.Index(
                condition=~models.Q(signal="") & ~models.Q(status="delivered"),
                fields=["thread_id", "created_at"],
                name="agentseek_delivery_signals",
            ),
        ),
    ]
