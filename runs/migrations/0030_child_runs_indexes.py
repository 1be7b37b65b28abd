from django.db import migrations, models

from agentseek.core.db.indexes import AddIndexOnline


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("agentseek_runs", "0029_child_runs")]

    operations = [
        AddIndexOnline(
            model_name="run",
            index=models.Index(
                condition=models.Q(("parent_run__isnull", False)),
                fields=["parent_run", "created_at"],
                name="agentseek_run_children",
            ),
        ),
        AddIndexOnline(
            model_name="run",
            index=models.Index(
                condition=models.Q(
                    ("is_head", True),
                    models.Q(("status", "running"), _negated=True),
                    ("is_awaited", True),
                    ("parent_run__isnull", False),
                ),
                fields=["priority", "tenant", "run_at"],
                name="agentseek_run_next_child",
            ),
        ),
    ]
