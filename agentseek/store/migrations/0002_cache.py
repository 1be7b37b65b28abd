from django.db import migrations, models

import agentseek.core.db.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_store", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="CacheEntry",
            fields=[
                ("id", models.UUIDField(editable=False, primary_key=True, serialize=False)),
                ("value", agentseek.core.db.fields.ExactJSONField(null=True)),
                ("stored_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "verbose_name_plural": "cache entries",
                "default_permissions": (),
            },
        ),
    ]
