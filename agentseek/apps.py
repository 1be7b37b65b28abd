from django.apps import AppConfig
from django.core import checks

from agentseek.core.project import is_standalone
from agentseek.host.checks import check_host


class AgentSeekConfig(AppConfig):
    name = "agentseek"
    verbose_name = "AgentSeek"

    def ready(self) -> None:
        if not is_standalone():
            checks.register(check_host, "agentseek")
