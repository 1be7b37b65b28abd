"""What every page shares: addresses, links and templates. No page has Django's edit form."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from django.apps.registry import Apps
from django.contrib import admin
from django.contrib.admin.utils import quote
from django.core.exceptions import PermissionDenied
from django.db import models, transaction
from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse

from agentseek.console.shared.markup import anchor, short_id
from agentseek.core.config.options import options


class Page(admin.ModelAdmin):
    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_add_permission = has_delete_permission = has_change_permission

    def get_urls(self) -> list[URLPattern]:
        patterns = self.routes()
        for pattern in patterns:
            # The services write on connections of their own, which would wait for the request's.
            transaction.non_atomic_requests(options().database)(pattern.callback)
        return patterns

    def routes(self) -> list[URLPattern]:
        return super().get_urls()

    def route(self, pattern: str, view: Callable[..., Any], name: str) -> URLPattern:
        return path(pattern, self.admin_site.admin_view(view), name=self.route_name(name))

    def route_name(self, view: str) -> str:
        return f"{self.opts.app_label}_{self.opts.model_name}_{view}"

    def sees(self, request: HttpRequest, model: type[Model]) -> bool:
        if not self.admin_site.is_registered(model):
            return False
        return self.admin_site.get_model_admin(model).has_view_permission(request)

    def address(self, model: type[Model], view: str, *arguments: Any) -> str:
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}"
        return reverse(name, args=[quote(x) for x in arguments], current_app=self.admin_site.name)

    def url(self, row: Model) -> str:
        return self.address(type(row), "change", row.pk)

    def list_url(self, model: type[Model], **query: object) -> str:
        return f"{self.address(model, 'changelist')}?{urlencode(query)}".removesuffix("?")

    def link(self, model: type[Model], key: object, text: str = "") -> str:
        return anchor(self.address(model, "change", key), text or short_id(key))

    def render(self, request: HttpRequest, name: str, context: dict[str, Any]) -> HttpResponse:
        request.current_app = self.admin_site.name
        shared = self.admin_site.each_context(request) | {"opts": self.opts}
        return TemplateResponse(request, f"agentseek/{name}.html", shared | context)


def menu_entry(name: str) -> type[Model]:
    """The admin lists only models. This model is in no app, so it has no table or migration."""
    meta = {"apps": Apps(), "app_label": "agentseek", "verbose_name_plural": name.lower()}
    key = models.IntegerField(primary_key=True)
    return type(name, (Model,), {"__module__": __name__, "Meta": type("Meta", (), meta), "id": key})


class SinglePage(Page):
    """A page with one address, for the operators who may see the model in `about`."""

    about: type[Model]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.sees(request, self.about)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def routes(self) -> list[URLPattern]:
        return [self.route("", self.changelist_view, "changelist")]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return self.show(request)

    def show(self, request: HttpRequest) -> HttpResponse:
        raise NotImplementedError
