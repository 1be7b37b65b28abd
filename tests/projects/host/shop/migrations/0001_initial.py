from django.db import migrations, models

THREAD = "agentseek_threads.Thread"


class Migration(migrations.Migration):
    initial = True
    dependencies = [("agentseek_threads", "0001_initial")]
    operations = [
        migrations.CreateModel(
            "Member",
            [
                ("password", models.CharField(max_length=128)),
                ("last_login", models.DateTimeField(blank=True, null=True)),
                ("email", models.EmailField(primary_key=True)),
            ],
        ),
        migrations.CreateModel(
            "Note",
            [
                ("id", models.BigAutoField(primary_key=True)),
                ("text", models.TextField()),
                ("thread", models.ForeignKey(THREAD, models.PROTECT, null=True)),
            ],
        ),
    ]
