from django.db import migrations, models

from agentseek.core.db.indexes import AddIndexOnline


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("agentseek_runs", "0022_expiring_events")]

    operations = [
        AddIndexOnline(
            model_name="event",
            index=models.Index(
                condition=models.Q(("expires_at__isnull", False)),
                fields=["expires_at"],
                name="agentseek_event_expires",
            ),
        ),
    ]
