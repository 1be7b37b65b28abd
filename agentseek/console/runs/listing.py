"""The list of runs: its filters in words and in the sidebar, its order, and its export."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any, cast

from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.contrib.admin.views.main import ERROR_FLAG, IGNORED_PARAMS, PAGE_VAR, SEARCH_VAR
from django.core.exceptions import PermissionDenied
from django.db.models import Min, QuerySet
from django.http import HttpRequest, HttpResponseBase, HttpResponseNotAllowed, HttpResponseRedirect

from agentseek.console.runs.export import Download, Export
from agentseek.console.runs.search import matching
from agentseek.console.shared import lists
from agentseek.console.shared.markup import NOTHING, clock, short
from agentseek.console.shared.money import cost_text, sees_costs
from agentseek.console.shared.pages import Page
from agentseek.core import clock as server_clock
from agentseek.core.errors import Invalid
from assistants.models import Assistant
from runs.datasets.selection import FILTERS, ORDERS, Selection
from runs.feedback.models import Feedback
from runs.feedback.schemas import THUMBS
from runs.models import Run
from threads.models import Thread

logger = logging.getLogger("agentseek.admin")

_SCORE = ("score", "score_below", "score_above")
_THUMBS = {
    "Thumbs down": {"score": THUMBS, "score_below": "1"},
    "Thumbs up": {"score": THUMBS, "score_above": "0"},
}


def selection_in(request: HttpRequest) -> Selection:
    """Raises Invalid. A filter that is not understood must not stand for all runs."""
    for name in request.GET.keys() - {*IGNORED_PARAMS, PAGE_VAR, ERROR_FLAG}:
        if name not in FILTERS:
            raise Invalid(f"There is no filter {name[:80]!r}.")
        if len(set(request.GET.getlist(name))) > 1:
            raise Invalid(f"{name} is given twice.")
    selection = Selection.parse(request.GET.dict())
    if selection.worst == "cost" and not sees_costs(request):
        raise PermissionDenied
    return selection


def may_export(page: Page, request: HttpRequest) -> bool:
    """A line also has its thread's earlier messages."""
    may_read = page.has_view_permission(request) and page.sees(request, Thread)
    return may_read and request.user.has_perm(f"{page.opts.app_label}.export_run")


class RunList(lists.QuickList):
    model_admin: Any

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        self.selection, runs = Selection({}), self.root_queryset
        try:
            # Django's filters only draw the sidebar. The selection is what filters.
            self.filter_specs, self.has_filters, *_ = self.get_filters(request)
            self.selection = selection_in(request)
        except Invalid as refusal:
            messages.error(request, str(refusal))
            runs = runs.none()
        self.has_active_filters = bool(self.selection.values)
        self.clear_all_filters_qs = self.get_query_string(dict.fromkeys(FILTERS))
        self._searched = self.model_admin.get_search_results(request, runs, self.query)[0]
        runs = self.selection.apply(self._searched)
        if self.selection.worst:
            self.sortable_by = ()
        else:
            runs = runs.order_by(*self.get_ordering(request, runs.order_by()))
        return runs.defer(*self.model_admin.large_columns)

    def get_ordering_field_columns(self) -> dict[int, Any]:
        return {} if self.selection.worst else super().get_ordering_field_columns()

    def read_page(self, start: int, size: int) -> tuple[list[Any], int | None]:
        """One query finds the page's runs and counts, since either may have to read every run."""
        enough = max(start + size, lists.MOST_COUNTED + 1)
        if not (self.selection.values and enough < 10 * lists.MOST_COUNTED):
            return super().read_page(start, size)
        keys = []
        if tied := self.selection.tied_for_worst():
            keys = list(tied.apply(self._searched).values_list("pk", flat=True)[:enough])
        if len(keys) < enough:
            keys = list(self.queryset.values_list("pk", flat=True)[:enough])
        shown = keys[start : start + size]
        found = self.root_queryset.defer(*self.model_admin.large_columns).in_bulk(shown)
        return [found[key] for key in shown if key in found], len(keys)

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        self.list_display = [*self.list_display, *self._figures()]
        self.phrases = list(self._phrases(request))
        if self.result_list and may_export(self.model_admin, request):
            self.export_url = self.model_admin.address(Run, "export") + self.get_query_string()

    def _figures(self) -> Iterator[Any]:
        """A column for what the runs were chosen or ordered by."""
        if self.selection.worst == "cost":
            yield _column("Cost", _cost)
        if self.selection.worst == "rejections":
            yield _column("Rejections", lambda run: run.rejections)
        if "score" in self.selection.values:
            scores = self.selection.scores().filter(run__in=self.result_list)
            lowest = dict(scores.values_list("run").annotate(Min("score")))
            yield _column(
                "Score", lambda x: NOTHING if (n := lowest.get(x.pk)) is None else f"{n:g}"
            )

    def _phrases(self, request: HttpRequest) -> Iterator[tuple[str, str]]:
        """Each filter in words, and the list's address without it."""
        words, values = self.selection.words(), self.selection.values
        for name, value in values.items():
            if name in ("assistant", "thread", "parent_run"):
                words[name] = FILTERS[name].words.format(self._name_of(request, name, value))
        if thumbs := next((x for x, asked in _THUMBS.items() if _scored(self) == asked), None):
            words = {k: x for k, x in words.items() if k not in _SCORE[1:]}
            words["score"] = f"with {thumbs.lower()}"
        for name, text in words.items():
            yield text, self.get_query_string(_no_score(self) if name == "score" else {name: None})
        if self.query.strip():
            yield "found by the search", self.get_query_string({SEARCH_VAR: None})

    def _name_of(self, request: HttpRequest, name: str, key: Any) -> str:
        if name == "assistant" and self.model_admin.sees(request, Assistant):
            names = Assistant.objects.filter(pk=key).values_list("name", flat=True)
            return names.first() or short(key)
        return short(key)


def _column(heading: str, show: Any) -> Any:
    show = partial(show)
    show.__name__ = heading.lower()
    return admin.display(show, description=heading)


def _cost(run: Run) -> str:
    return cost_text(usage) if (usage := run.spent_with_children).calls else NOTHING


def _scored(changelist: Any) -> dict[str, str]:
    return {name: changelist.params[name] for name in _SCORE if name in changelist.params}


def _no_score(changelist: Any) -> dict[str, None]:
    is_by_score = changelist.params.get("worst") == "score"
    return dict.fromkeys([*_SCORE, *(["worst"] if is_by_score else [])])


class _Links(admin.ListFilter):
    """A part of the sidebar. Each of its links sets some parameters, and clears others."""

    def __init__(self, request: HttpRequest, *arguments: Any) -> None:
        super().__init__(request, *arguments)
        self.sees_costs = sees_costs(request)

    def links(self, changelist: Any) -> dict[str, dict[str, Any]]:
        raise NotImplementedError

    def has_output(self) -> bool:
        return True

    def choices(self, changelist: Any) -> Iterator[Any]:
        for label, changes in self.links(changelist).items():
            yield {
                "display": label,
                "query_string": changelist.get_query_string(changes),
                "selected": all(changelist.params.get(k) == x for k, x in changes.items()),
            }


class ScoreLinks(_Links):
    title = "feedback"

    def links(self, changelist: Any) -> dict[str, dict[str, Any]]:
        thumbs = {label: dict.fromkeys(_SCORE) | asked for label, asked in _THUMBS.items()}
        return {"All": _no_score(changelist), **thumbs}


class OrderLinks(_Links):
    title = "order"

    def links(self, changelist: Any) -> dict[str, dict[str, Any]]:
        offered = {"cost": self.sees_costs, "score": "score" in changelist.params}
        worst = {x.capitalize(): {"worst": k} for k, x in ORDERS.items() if offered.get(k, True)}
        return {"Newest first": {"worst": None}, **worst}


def export_view(page: Page, request: HttpRequest) -> HttpResponseBase:
    """All the runs of the list that has the same query string."""
    if request.method != "POST":
        return HttpResponseNotAllowed(["POST"])
    if not may_export(page, request):
        raise PermissionDenied
    term = request.GET.get(SEARCH_VAR, "").strip()
    try:
        selection = selection_in(request)
        runs = selection.apply(Run.objects.filter(matching(term)))
        export = Export(runs, sees_costs(request), page.sees(request, Feedback))
    except Invalid as refusal:
        messages.error(request, f"Nothing was exported. {refusal}")
        return HttpResponseRedirect(page.list_url(Run))
    _log(request, export.chosen, selection, bool(term))
    return Download.of(export, clock(server_clock.now(), "runs-%Y%m%d-%H%M%S.jsonl"))


def _log(request: HttpRequest, count: int, selection: Selection, is_searched: bool) -> None:
    """The log outlives an erasure, so it has neither a tenant's name nor what was searched for."""
    words = selection.words() | (
        {"tenant": "of one tenant"} if "tenant" in selection.values else {}
    )
    phrases = [*words.values(), *(["found by a search"] if is_searched else [])]
    what = f"{count:,} run{'' if count == 1 else 's'}"
    text = f"Exported {what} {', '.join(phrases)}".strip() + "."
    LogEntry.objects.create(
        user_id=cast(Any, request.user.pk),
        content_type=get_content_type_for_model(Run),
        object_repr=f"Export of {what}",
        action_flag=CHANGE,
        change_message=text,
    )
    logger.info("%r: %r", request.user.get_username(), text)
