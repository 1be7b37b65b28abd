"""Living inside an existing Django project, the host. This much needs no Django set up."""

from typing import Any

# For the host's INSTALLED_APPS.
APPS = ("agentseek", "agentseek.store", "checkpoints", "assistants", "threads", "runs")
# A system check looks here, since the wrapper may lie inside the host's own middleware.
wrapped: list[Any] = []
