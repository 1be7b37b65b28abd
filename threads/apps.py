from django.apps import AppConfig


class ThreadsConfig(AppConfig):
    name = "threads"
    label = "agentseek_threads"
    verbose_name = "Threads"
    default_auto_field = "django.db.models.BigAutoField"
