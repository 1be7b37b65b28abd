from django.db import migrations, models

from agentseek.core.db.indexes import AddIndexOnline


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("agentseek_threads", "0005_makers")]

    operations = [
        AddIndexOnline(
            "thread", models.Index(fields=["made_by", "created_at"], name="agentseek_thread_maker")
        ),
    ]
