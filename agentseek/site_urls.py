"""The stand-alone server's URLs."""

from django.urls import include, path

from agentseek.console.standalone import StandaloneSite
from agentseek.core.config.project import project

_prefix = f"{project().http.mount_prefix.strip('/')}/".lstrip("/")

urlpatterns = [
    path(f"{_prefix}admin/", StandaloneSite().urls),
    path(_prefix, include("agentseek.urls")),
]
