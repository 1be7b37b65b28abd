from django.db import migrations, models

import agentseek.core.compat.cascades


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_assistants", "0003_makers"),
        ("agentseek_runs", "0017_signals_index"),
        ("agentseek_threads", "0006_makers_index"),
    ]

    operations = [
        migrations.CreateModel(
            name="DeletedRun",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField()),
                ("status", models.CharField(max_length=16)),
                ("duration", models.DurationField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="run",
            name="retried_as",
            field=models.UUIDField(blank=True, null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="assistant",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=agentseek.core.compat.cascades.announce,
                related_name="runs",
                to="agentseek_assistants.assistant",
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="thread",
            field=models.ForeignKey(
                db_index=False,
                on_delete=agentseek.core.compat.cascades.announce_and_cascade,
                related_name="runs",
                to="agentseek_threads.thread",
            ),
        ),
        migrations.AlterField(
            model_name="tracepage",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=agentseek.core.compat.cascades.announce_and_cascade,
                related_name="trace_pages",
                to="agentseek_runs.run",
            ),
        ),
        migrations.AddIndex(
            model_name="deletedrun",
            index=models.Index(fields=["created_at"], name="agentseek_deleted_run_created"),
        ),
    ]
