from django.db import migrations, models

from agentseek.core.db.indexes import AddIndexOnline, RemoveIndexOnline


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("agentseek_runs", "0008_tenants")]

    operations = [
        AddIndexOnline(
            model_name="run",
            index=models.Index(
                condition=models.Q(
                    ("is_head", True), models.Q(("status", "running"), _negated=True)
                ),
                fields=["priority", "tenant", "run_at"],
                name="agentseek_run_next",
            ),
        ),
        AddIndexOnline(
            model_name="run",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", True), ("tenant__isnull", False)),
                fields=["tenant", "status"],
                name="agentseek_run_of_tenant",
            ),
        ),
        RemoveIndexOnline(
            model_name="run",
            name="agentseek_run_claimable",
        ),
    ]
