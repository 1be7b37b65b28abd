"""The admin site of the stand-alone server. A project of its own keeps its own site."""

from typing import Any

from django.contrib import admin
from django.contrib.auth.admin import GroupAdmin, UserAdmin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest

from agentseek.console import register
from agentseek.console.overview import Overview
from agentseek.console.registry import PAGES


class StandaloneSite(admin.AdminSite):
    site_header = site_title = "AgentSeek"
    index_title = "Home"
    site_url = None

    def __init__(self) -> None:
        super().__init__()
        register(self)
        self.register(User, UserAdmin)
        self.register(Group, GroupAdmin)

    def index(self, request: HttpRequest, extra_context: Any = None) -> Any:
        overview = self.get_model_admin(Overview)
        if overview.has_view_permission(request):
            return overview.changelist_view(request)
        return super().index(request, extra_context)

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        """One menu for all of our apps, in the order in which an operator needs them."""
        if app_label not in (None, "agentseek"):
            return super().get_app_list(request, app_label)
        listed = super().get_app_list(request)
        ours = [app for app in listed if app["app_label"].startswith("agentseek")]
        entries = [entry for app in ours for entry in app["models"]]
        entries.sort(key=lambda entry: list(PAGES).index(entry["model"]))
        menu = [ours[0] | {"name": "AgentSeek", "models": entries}] if ours else []
        return menu if app_label else menu + [app for app in listed if app not in ours]
