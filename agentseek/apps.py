from django.apps import AppConfig, apps
from django.core import checks

from agentseek.core.config.project import is_standalone
from agentseek.core.errors import ConfigError
from agentseek.core.logs import clear_log_records, clear_warnings
from agentseek.host import APPS
from agentseek.host.checks import check_host


class AgentSeekConfig(AppConfig):
    name = "agentseek"
    verbose_name = "AgentSeek"

    def import_models(self) -> None:
        # Too early for a system check: the admin would import the missing models before any ran.
        labelled = (app for app in apps.get_app_configs() if app.label.startswith("agentseek"))
        if missing := sorted(set(APPS) - {app.name for app in labelled}):
            raise ConfigError(
                f"INSTALLED_APPS lacks AgentSeek's {', '.join(missing)}. Add `*agentseek.APPS`, "
                "and rename any package of yours that has one of those names."
            )
        super().import_models()

    def ready(self) -> None:
        clear_log_records()
        clear_warnings()
        if not is_standalone():
            checks.register(check_host, "agentseek")
