"""Feedback across all runs, and on a run's page."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q, QuerySet
from django.http import HttpRequest, QueryDict
from django.utils.html import format_html

from agentseek.console.shared.actions import DELETE, Action, Caution, Done
from agentseek.console.shared.base import ConsoleAdmin, column
from agentseek.console.shared.lists import id_search, period_filter
from agentseek.console.shared.markup import NOTHING, clip, clock, code, short_id, tree, when
from agentseek.console.shared.pages import Page
from agentseek.core.encoding import column_text
from agentseek.core.encryption.errors import CannotOpen
from agentseek.core.errors import Invalid
from agentseek.core.http.schemas import validated
from agentseek.core.secrets import cleared
from runs.feedback import giving
from runs.feedback.models import Feedback, Source
from runs.feedback.schemas import THUMBS, Place, Rating
from runs.models import Run

# A filter's choices come from this many of the newest rows, since DISTINCT would read them all.
_SAMPLED, _MOST_CHOICES = 1000, 20
_SHOWN_ON_A_RUN = 50
_BEFORE_DELETING = Caution("A deleted score also leaves the comparison of versions.")


def score_text(key: str, score: float | None) -> str:
    if score is None:
        return NOTHING
    if key == THUMBS and score in (0, 1):
        return "1 (up)" if score else "0 (down)"
    return f"{score:.10g}"


def giver_text(row: Feedback) -> str:
    if row.source == Source.JUDGE:
        return "A judge"
    return row.made_by or (f"API key {row.tenant}" if row.tenant else "A client")


def run_feedback(page: Page, request: HttpRequest, run: Run) -> dict[str, Any] | None:
    """For the card on a run's page."""
    if not page.sees(request, Feedback):
        return None
    rows = list(run.feedback.order_by("-created_at")[: _SHOWN_ON_A_RUN + 1])
    shown = [
        {
            "link": page.link(Feedback, row.pk, row.key),
            "score": score_text(row.key, row.score),
            "giver": giver_text(row),
            "comment": _comment(row),
            "given": when(row.created_at),
        }
        for row in rows[:_SHOWN_ON_A_RUN]
    ]
    more = len(rows) > _SHOWN_ON_A_RUN and page.list_url(Feedback, run=run.pk)
    return {"rows": shown, "all": more} if shown else None


def _comment(row: Feedback) -> str:
    try:
        return cleared(row.comment)
    except CannotOpen as error:
        return f"The comment cannot be read. {error}"


def _recent(rows: QuerySet[Feedback], name: str) -> list[Any]:
    newest = rows.order_by("-created_at").values_list(name, flat=True)[:_SAMPLED]
    return list(dict.fromkeys(x for x in newest if x is not None))


class KeyFilter(admin.SimpleListFilter):
    title = parameter_name = "key"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        keys = {*_recent(Feedback.objects.all(), "key")[:_MOST_CHOICES], self.value() or THUMBS}
        return [(key, key) for key in sorted(keys)]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(key=column_text(key)) if (key := self.value()) else queryset


class ScoreFilter(admin.SimpleListFilter):
    """It has choices once a key is chosen, since each key has a scale of its own."""

    title = parameter_name = "score"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        key = column_text(request.GET.get("key", ""))
        scores = sorted(_recent(Feedback.objects.filter(key=key), "score")) if key else []
        return [(repr(x), score_text(key, x)) for x in scores if len(scores) <= _MOST_CHOICES]

    def has_output(self) -> bool:
        # Django applies only a filter that it shows.
        return super().has_output() or self.value() is not None

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (text := self.value()):
            return queryset
        try:
            return queryset.filter(score=validated(Rating, {"score": float(text)}).score)
        except (ValueError, Invalid):
            raise IncorrectLookupParameters from None


class CommentFilter(admin.SimpleListFilter):
    title, parameter_name = "comment", "commented"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("yes", "With a comment")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.exclude(comment="") if self.value() else queryset


def delete(row: Feedback, form: QueryDict) -> Done:
    giving.withdraw(row.rated_run_id, row.giver, Place(key=row.key, message_id=row.message_id))
    return Done("Deleted the feedback.")


class FeedbackAdmin(ConsoleAdmin):
    list_display = ("feedback", "named", "scored", "said", "giver", "rated", "given")
    feedback = column("Feedback", "pk", short_id)
    named = column("Key", "key")
    given = column("Given", "created_at", when, is_sortable=True)
    list_filter = (KeyFilter, ScoreFilter, CommentFilter, period_filter("created_at", "time"))
    lookups = ("key", "score", "commented", "run")
    sortable_by = ("given", "scored")
    large_columns = ("details",)
    search_help_text = "A run's id or its start, or a user's identity."
    when_empty = "It appears here when a user or a judge rates a run."
    offers = {DELETE: Action("Delete", "delete_feedback", delete, True, _BEFORE_DELETING)}

    @admin.display(description="Score", ordering="score")
    def scored(self, row: Feedback) -> str:
        return score_text(row.key, row.score)

    @admin.display(description="Comment")
    def said(self, row: Feedback) -> str:
        return clip(row.comment)

    @admin.display(description="From")
    def giver(self, row: Feedback) -> str:
        return clip(giver_text(row))

    @admin.display(description="Run")
    def rated(self, row: Feedback) -> str:
        if row.run_id:
            return self.link(Run, row.run_id)
        html = '<span title="A stateless run, which is no longer kept">{}</span>'
        return format_html(html, short_id(row.discarded_run_id))

    def matching(self, term: str) -> Q:
        return id_search(term, "run__pk", "discarded_run__pk") | Q(made_by=column_text(term))

    def describe(self, request: HttpRequest, row: Feedback) -> dict[str, Any]:
        facts = {
            "Id": code(row.pk),
            "Key": row.key,
            "Score": score_text(row.key, row.score),
            "From": giver_text(row),
            "Run": self.rated(row),
            "Message": row.message_id and code(row.message_id),
            "Given": clock(row.created_at),
        }
        comment = format_html('<div class="as-text">{}</div>', cleared(row.comment))
        main = {"Comment": comment} if row.comment else {}
        return {"facts": facts, "main": main | {k.title(): tree(x) for k, x in row.details.items()}}
