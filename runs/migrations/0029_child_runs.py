from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agentseek_runs", "0028_kept_users_index")]

    operations = [
        migrations.AddField(
            model_name="run", name="ancestors", field=models.JSONField(blank=True, null=True)
        ),
        migrations.AddField(
            model_name="run", name="children_usage", field=models.JSONField(blank=True, null=True)
        ),
        migrations.AddField(
            model_name="run", name="lent_to", field=models.UUIDField(blank=True, null=True)
        ),
        migrations.AddField(
            model_name="run",
            name="parent_run",
            field=models.ForeignKey(
                blank=True,
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=models.DO_NOTHING,
                related_name="children",
                to="agentseek_runs.run",
            ),
        ),
    ]
