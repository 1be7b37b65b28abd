from django.apps import AppConfig


class StoreConfig(AppConfig):
    name = "agentseek.store"
    label = "agentseek_store"
    verbose_name = "Store"
    default_auto_field = "django.db.models.BigAutoField"
