from django.db import migrations, models

from agentseek.core.db.indexes import AddIndexOnline


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("agentseek_threads", "0008_kept_users")]

    operations = [
        AddIndexOnline(
            "thread",
            models.Index(
                condition=models.Q(("kept_at__isnull", False)),
                fields=["kept_at"],
                name="agentseek_thread_kept",
            ),
        ),
    ]
