"""The stand-alone server's URLs."""

from django.contrib import admin
from django.urls import include, path

from agentseek.core.project import project

_prefix = f"{project().http.mount_prefix.strip('/')}/".lstrip("/")

urlpatterns = [
    path(f"{_prefix}admin/", admin.site.urls),
    path(_prefix, include("agentseek.urls")),
]
