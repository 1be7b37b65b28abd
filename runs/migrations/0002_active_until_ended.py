from django.db import migrations, models

from agentseek.core.db.indexes import AddCheckOnline


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("agentseek_assistants", "0001_initial"),
        ("agentseek_runs", "0001_initial"),
        ("agentseek_threads", "0001_initial"),
    ]

    operations = [
        AddCheckOnline(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("ended_at__isnull", True), ("status__in", ("pending", "running"))),
                    models.Q(
                        models.Q(("status__in", ("pending", "running")), _negated=True),
                        ("ended_at__isnull", False),
                    ),
                    _connector="OR",
                ),
                name="agentseek_run_active_until_ended",
            ),
        ),
    ]
