"""The pages of a model: its list, and a page for each row."""

from collections.abc import Callable
from typing import Any, ClassVar

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import Model, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.urls import URLPattern
from django.utils.text import capfirst

from agentseek.console.shared.actions import ActionPage
from agentseek.console.shared.lists import QuickList
from agentseek.console.shared.markup import short
from agentseek.core.config.options import options
from agentseek.core.encoding import column_text
from agentseek.core.encryption.errors import CannotOpen, SealedSearch


def column(
    heading: str, field: str, show: Callable[[Any], Any] = str, is_sortable: bool = False
) -> Any:
    """A column of a list that shows one field of each row."""

    @admin.display(description=heading, ordering=field if is_sortable else None)
    def cell(page: admin.ModelAdmin, row: Model) -> Any:
        return show(getattr(row, field))

    return cell


class ConsoleAdmin(ActionPage):
    """A list, and for each row a page that `describe` fills."""

    change_list_template = "agentseek/list.html"
    list_per_page = 50
    show_facets = admin.ShowFacets.NEVER
    # The template of a row's page, below its heading.
    body = "facts"
    ordering = ("-created_at",)
    # Any name makes Django show the search box. `matching` does the search.
    search_fields: ClassVar[tuple[str, ...]] = ("pk",)
    large_columns: tuple[str, ...] = ()
    # What a query string may filter on. Django's default would let a visitor probe hidden values.
    lookups: tuple[str, ...] = ()
    when_empty = ""

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        raise NotImplementedError

    def heading(self, row: Any) -> str:
        return f"{capfirst(self.opts.verbose_name)} {short(row.pk)}"

    def buttons(self, row: Any) -> list[str]:
        """The actions that make sense for the row now."""
        return list(self.offers)

    def version(self, row: Any) -> str | None:
        """For a page that updates itself: something that changes whenever the page would."""
        return None

    def draft(self, row: Any) -> dict[str, Any] | None:
        """A message that is arriving, which changes too often to draw the whole page again."""
        return None

    def matching(self, term: str) -> Q:
        raise NotImplementedError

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

    def routes(self) -> list[URLPattern]:
        return [self.route("<object_id>/live/", self.live_view, "live"), *super().routes()]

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
        frame = self.frame(request, row)
        try:
            return frame | {"body": f"agentseek/{self.body}.html"} | self.describe(request, row)
        except CannotOpen as error:
            return frame | {"body": "agentseek/facts.html", "problem": str(error)}

    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, *args: Any, **kwargs: Any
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
