"""What every page shares. No row is edited through a form: each change is an action."""

from functools import partial
from typing import Any, cast
from urllib.parse import urlencode

from django.apps.registry import Apps
from django.contrib import admin, messages
from django.contrib.admin.utils import quote, unquote
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db import models, transaction
from django.db.models import Model, Q, QuerySet
from django.http import (
    Http404,
    HttpRequest,
    HttpResponse,
    HttpResponseBase,
    HttpResponseNotAllowed,
    JsonResponse,
)
from django.template.loader import render_to_string
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.utils.text import capfirst

from agentseek.console.shared.actions import DELETE, Action, act_on_many, act_on_one, form_page
from agentseek.console.shared.lists import QuickList
from agentseek.console.shared.markup import code, short
from agentseek.core.config.options import options
from agentseek.core.encoding import column_text
from agentseek.core.encryption.errors import CannotOpen, SealedSearch


class Page(admin.ModelAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def sees(self, request: HttpRequest, model: type[Model]) -> bool:
        site = self.admin_site
        return site.is_registered(model) and site.get_model_admin(model).has_view_permission(
            request
        )

    def address(self, model: type[Model], view: str, *arguments: Any) -> str:
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}"
        return reverse(name, args=[quote(x) for x in arguments], current_app=self.admin_site.name)

    def url(self, row: Model) -> str:
        return self.address(type(row), "change", row.pk)

    def list_url(self, model: type[Model], **query: object) -> str:
        return f"{self.address(model, 'changelist')}?{urlencode(query)}".removesuffix("?")

    def link(self, model: type[Model], key: object, text: str = "") -> str:
        target = self.address(model, "change", key)
        return format_html('<a href="{}">{}</a>', target, text or code(short(key)))

    def render(self, request: HttpRequest, name: str, context: dict[str, Any]) -> HttpResponse:
        request.current_app = self.admin_site.name
        shared = self.admin_site.each_context(request) | {"opts": self.opts}
        return TemplateResponse(request, f"agentseek/{name}.html", shared | context)


def menu_entry(name: str) -> type[Model]:
    """The admin lists only models. This one is in no app, so it has no table or migration."""
    meta = {"apps": Apps(), "app_label": "agentseek", "verbose_name_plural": name.lower()}
    key = models.IntegerField(primary_key=True)
    return type(name, (Model,), {"__module__": __name__, "Meta": type("Meta", (), meta), "id": key})


class SinglePage(Page):
    """The page of a `menu_entry`. It is for those who may see the model that it is about."""

    about: type[Model]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.sees(request, self.about)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def get_urls(self) -> list[URLPattern]:
        name = f"agentseek_{self.opts.model_name}_changelist"
        return [path("", self.admin_site.admin_view(self.changelist_view), name=name)]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return self.show(request)

    def show(self, request: HttpRequest) -> HttpResponse:
        raise NotImplementedError


class ConsoleAdmin(Page):
    """A list, and for each row a page that `describe` fills."""

    change_list_template = "agentseek/list.html"
    list_per_page = 50
    show_facets = admin.ShowFacets.NEVER
    # The template of a row's page, below its heading.
    body = "facts"
    offers: dict[str, Action] = {}
    large_columns: tuple[str, ...] = ()
    # What a query string may filter on. Django's default would let it probe hidden values.
    lookups: tuple[str, ...] = ()
    when_empty = ""

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        raise NotImplementedError

    def heading(self, row: Any) -> str:
        return f"{capfirst(self.opts.verbose_name)} {short(row.pk)}"

    def buttons(self, row: Any) -> list[str]:
        """The actions that make sense for it now."""
        return list(self.offers)

    def version(self, row: Any) -> str | None:
        """For a page that updates itself: something that changes whenever the page would."""
        return None

    def draft(self, row: Any) -> dict[str, Any] | None:
        """A message that is arriving, which changes too often to draw the whole page again."""
        return None

    def matching(self, term: str) -> Q:
        raise NotImplementedError

    def may(self, request: HttpRequest, name: str, row: Any = None) -> bool:
        permission = f"{self.opts.app_label}.{self.offers[name].permission}"
        return self.has_view_permission(request, row) and request.user.has_perm(permission)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return DELETE in self.offers and self.may(request, DELETE, obj)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).using(options().database)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[QuickList]:
        return QuickList

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"title": capfirst(self.opts.verbose_name_plural)})

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        is_known = lookup in (*self.lookups, "graph", "within")
        return is_known and column_text(value) == value

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        term = search_term.strip()
        is_asked = term and self.search_fields
        try:
            return queryset.filter(self.matching(term)) if is_asked else queryset, False
        except SealedSearch as refusal:
            messages.error(request, str(refusal))
            return queryset.none(), False

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        return {
            f"{name}_selected": (
                partial(act_on_many, name),
                f"{name}_selected",
                f"{action.label}: selected %(verbose_name_plural)s",
            )
            for name, action in self.offers.items()
            if action.in_bulk and self.may(request, name)
        }

    def row_views(self) -> dict[str, Any]:
        """The views below a row's address."""
        return {"live": self.live_view}

    def get_urls(self) -> list[URLPattern]:
        prefix, guard = f"{self.opts.app_label}_{self.opts.model_name}", self.admin_site.admin_view
        # A partial can be given attributes, and a bound method cannot.
        action_view = login_not_required(partial(self.guarded_action_view))
        patterns = [
            path("<object_id>/do/<name>/", action_view, name=f"{prefix}_do"),
            *(
                path(f"<object_id>/{name}/", guard(view), name=f"{prefix}_{name}")
                for name, view in self.row_views().items()
            ),
            *super().get_urls(),
        ]
        for pattern in patterns:
            # The services write on connections of their own, which would wait for this one.
            transaction.non_atomic_requests(options().database)(pattern.callback)
        return patterns

    def visible(self, request: HttpRequest, object_id: str) -> Any:
        """The row, or None if it is gone."""
        row = self.get_object(request, column_text(unquote(object_id)))
        if not self.has_view_permission(request, row):
            raise PermissionDenied
        return row

    def gone(self, request: HttpRequest, object_id: str) -> HttpResponse:
        return self._get_obj_does_not_exist_redirect(request, self.opts, object_id)  # type: ignore[attr-defined]

    def frame(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        """The context of a row's heading."""
        may = {name: self.may(request, name, row) for name in self.offers}
        targets = {name: self.address(self.model, "do", row.pk, name) for name in may if may[name]}
        return {
            "title": self.heading(row),
            "original": row,
            "do": targets,
            "buttons": [(x, self.offers[x].label, targets[x]) for x in self.buttons(row) if may[x]],
            "opts": self.opts,
        }

    def contents(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        body = {"body": f"agentseek/{self.body}.html"}
        try:
            return self.frame(request, row) | body | self.describe(request, row)
        except CannotOpen as error:
            return self.frame(request, row) | {
                "body": "agentseek/facts.html",
                "problem": str(error),
            }

    def changeform_view(
        self,
        request: HttpRequest,
        object_id: str | None = None,
        form_url: str = "",
        extra_context: Any = None,
    ) -> HttpResponse:
        if object_id is None or request.method == "POST":
            raise PermissionDenied
        if (row := self.visible(request, object_id)) is None:
            return self.gone(request, object_id)
        # Before the contents, so that a change in between is caught by the next poll.
        version = self.version(row)
        return self.render(request, "row", self.contents(request, row) | {"version": version})

    def live_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if (row := self.visible(request, object_id)) is None:
            raise Http404
        news: dict[str, Any] = {"version": self.version(row), "draft": self.draft(row)}
        if news["version"] != request.GET.get("version"):
            request.current_app = self.admin_site.name
            context = self.contents(request, row)
            news["html"] = render_to_string("agentseek/row_contents.html", context, request)
        return JsonResponse(news)

    def guarded_action_view(
        self, request: HttpRequest, object_id: str, name: str
    ) -> HttpResponseBase:
        """After signing in, Django would send the operator to the action's address, with a GET."""
        site = self.admin_site
        if request.method != "POST" or site.has_permission(request):
            return site.admin_view(self.action_view)(request, object_id, name)
        messages.error(request, "Nothing was done, since you were signed out. Try it again.")
        page = form_page(request) or self.address(self.model, "change", unquote(object_id))
        return redirect_to_login(page, reverse("admin:login", current_app=site.name))

    def action_view(self, request: HttpRequest, object_id: str, name: str) -> HttpResponseBase:
        if name not in self.offers:
            raise Http404
        if request.method != "POST" and not self.offers[name].caution:
            return HttpResponseNotAllowed(["POST"])
        row = self.visible(request, object_id)
        if not self.may(request, name, row):
            raise PermissionDenied
        return act_on_one(self, request, name, row) if row else self.gone(request, object_id)

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        if DELETE not in self.offers:
            raise PermissionDenied
        return cast(HttpResponse, self.action_view(request, object_id, DELETE))
