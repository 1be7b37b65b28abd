from django.db import migrations, models

from agentseek.core.db.indexes import AddIndexOnline, RemoveIndexOnline


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("agentseek_runs", "0025_project_webhook")]

    operations = [
        AddIndexOnline(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("next_attempt_at__isnull", False), ("ending__isnull", True)),
                fields=["next_attempt_at"],
                name="agentseek_delivery_next",
            ),
        ),
        AddIndexOnline(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("next_attempt_at__isnull", False), ("ending__isnull", False)),
                fields=["next_attempt_at"],
                name="agentseek_delivery_project",
            ),
        ),
        RemoveIndexOnline(model_name="delivery", name="agentseek_delivery_due"),
    ]
