from importlib import import_module

from django.apps import AppConfig

from agentseek.core.compat.cascades import rows_deleting

# The packages that have models of their own.
_PARTS = (
    *("api_keys", "crons", "idempotency", "limits", "tracing"),
    *("once", "deploys", "waits", "webhooks", "comparison", "feedback"),
    "prompts",
)


class RunsConfig(AppConfig):
    name = "runs"
    label = "agentseek_runs"
    verbose_name = "Runs"
    default_auto_field = "django.db.models.BigAutoField"

    def import_models(self) -> None:
        super().import_models()
        for part in _PARTS:
            import_module(f"runs.{part}.models")

    def ready(self) -> None:
        # These need the models.
        from runs.lifecycle import leftovers
        from runs.storage import order
        from runs.waits import edits
        from threads.edits import edit_wanted
        from threads.models import thread_copied
        from threads.summary import summary_saved

        rows_deleting.connect(leftovers.clear)
        edit_wanted.connect(edits.check_an_edit)
        summary_saved.connect(edits.follow_an_edit)
        thread_copied.connect(edits.copy_waits)
        order.register()
