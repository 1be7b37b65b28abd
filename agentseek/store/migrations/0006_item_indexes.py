from django.db import migrations, models

from agentseek.core.db.indexes import AddIndexOnline


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("agentseek_store", "0005_embedding_models"),
    ]

    operations = [
        AddIndexOnline("item", index)
        for index in (
            models.Index(fields=["made_by", "path"], name="agentseek_store_maker"),
            models.Index(fields=["tenant"], name="agentseek_store_tenant"),
            models.Index(fields=["indexed_with"], name="agentseek_store_setup"),
            models.Index(
                fields=["retry_at"],
                name="agentseek_store_retry",
                condition=models.Q(("retry_at__isnull", False)),
            ),
        )
    ]
