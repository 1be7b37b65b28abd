from django.apps import AppConfig


class CheckpointsConfig(AppConfig):
    name = "checkpoints"
    label = "agentseek_checkpoints"
    verbose_name = "Checkpoints"
    default_auto_field = "django.db.models.BigAutoField"
