import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_runs", "0019_outcomes_index"),
        ("agentseek_threads", "0004_tenants"),
    ]

    operations = [
        migrations.CreateModel(
            name="CallKey",
            fields=[
                (
                    "thread",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="agentseek_threads.thread",
                    ),
                ),
                ("secret", models.BinaryField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
