"""The admin site of the stand-alone server. A project of its own keeps its own site."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import admin
from django.contrib.auth.admin import GroupAdmin, UserAdmin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest, HttpResponse

from agentseek.console import register_admin
from agentseek.console.overview import Overview
from agentseek.console.registry import PAGES
from agentseek.console.sign_in import browsers
from agentseek.console.sign_in.form import SignInForm


class StandaloneSite(admin.AdminSite):
    site_header = site_title = "AgentSeek"
    index_title = "Home"
    site_url = None
    login_form = SignInForm

    def __init__(self) -> None:
        super().__init__()
        register_admin(self)
        self.register(User, UserAdmin)
        self.register(Group, GroupAdmin)

    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        response = super().login(request, extra_context)
        form = getattr(response, "context_data", {}).get("form")
        if form and form.retry_after:
            response.status_code, response["Retry-After"] = 429, form.retry_after
        elif isinstance(request.user, User):
            browsers.remember(request, response, request.user)
        return response

    def admin_view(self, view: Callable[..., Any], cacheable: bool = False) -> Any:
        """A signed-in browser gets a new cookie when its own ends, as at a change of password."""

        @wraps(view)
        def remembering(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            response = view(request, *args, **kwargs)
            if isinstance(request.user, User) and not browsers.has_cookie(request, request.user):
                browsers.remember(request, response, request.user)
            return response

        return super().admin_view(remembering, cacheable)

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
