from django.apps import AppConfig


class AgentSeekConfig(AppConfig):
    name = "agentseek"
    verbose_name = "AgentSeek"
