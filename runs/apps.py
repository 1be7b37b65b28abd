from importlib import import_module

from django.apps import AppConfig

from agentseek.core.compat.cascades import rows_deleting


class RunsConfig(AppConfig):
    name = "runs"
    label = "agentseek_runs"
    verbose_name = "Runs"
    default_auto_field = "django.db.models.BigAutoField"

    def import_models(self) -> None:
        super().import_models()
        import_module("runs.api_keys.models")
        import_module("runs.crons.models")
        import_module("runs.idempotency.models")
        import_module("runs.limits.models")
        import_module("runs.tracing.models")
        import_module("runs.once.models")
        import_module("runs.deploys.models")
        import_module("runs.webhooks.models")

    def ready(self) -> None:
        # These need the models.
        from runs.lifecycle import leftovers
        from runs.storage import order

        rows_deleting.connect(leftovers.clear)
        order.register()
