import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_store", "0002_cache"),
    ]

    operations = [
        migrations.CreateModel(
            name="KeyRecord",
            fields=[
                ("id", models.BinaryField(primary_key=True, serialize=False)),
                ("sealed_names", models.JSONField(default=list)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("context", models.TextField(blank=True)),
                ("handler", models.CharField(blank=True, max_length=8)),
                ("wrapped", models.BinaryField(default=b"")),
                ("fingerprint", models.BinaryField(default=b"")),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
