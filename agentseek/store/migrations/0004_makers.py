from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_store", "0003_key_records"),
    ]

    operations = [
        migrations.AddField(
            "item", "made_by", models.CharField(blank=True, max_length=255, null=True)
        ),
        migrations.AddField(
            "item", "tenant", models.CharField(blank=True, max_length=255, null=True)
        ),
        # On SQLite, `AddField` would copy the whole table for a column that is not nullable.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AddField(
                    "item", "is_unchecked", models.BooleanField(db_default=False, default=False)
                )
            ],
            database_operations=[
                migrations.RunSQL(
                    "ALTER TABLE agentseek_store_item"
                    " ADD COLUMN is_unchecked boolean DEFAULT false NOT NULL",
                    "ALTER TABLE agentseek_store_item DROP COLUMN is_unchecked",
                    hints={"model_name": "item"},
                )
            ],
        ),
    ]
