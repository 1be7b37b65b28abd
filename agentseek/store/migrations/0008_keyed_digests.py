from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agentseek_store", "0007_sign_in_attempts"),
    ]

    operations = [
        migrations.CreateModel(
            name="DigestKey",
            fields=[
                (
                    "id",
                    models.PositiveSmallIntegerField(default=1, primary_key=True, serialize=False),
                ),
                ("secret", models.BinaryField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
