import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_runs", "0033_feedback"),
    ]

    operations = [
        migrations.CreateModel(
            name="PromptPage",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "thread_id",
                        "number",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("thread_id", models.UUIDField()),
                ("number", models.BigIntegerField()),
                ("volume", models.BigIntegerField()),
                ("attempt", models.PositiveIntegerField()),
                ("first_span", models.PositiveIntegerField()),
                ("last_span", models.PositiveIntegerField()),
                ("created_at", models.DateTimeField()),
                ("data", models.BinaryField()),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="prompt_pages",
                        to="agentseek_runs.run",
                    ),
                ),
            ],
            options={
                "permissions": [("view_prompt", "Can view what models and tools were sent")],
                "default_permissions": (),
                "indexes": [models.Index(fields=["created_at"], name="agentseek_prompt_created")],
            },
        ),
    ]
