"""Living inside an existing Django project, the host."""

# For the host's INSTALLED_APPS.
APPS = ("agentseek", "agentseek.store", "checkpoints", "assistants", "threads", "runs")
