"""What an operator can do to a row. Each action is a POST, has a permission and is logged."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from django.contrib import messages
from django.contrib.admin import AdminSite
from django.contrib.admin.utils import model_ngettext
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect, QueryDict
from django.utils.http import url_has_allowed_host_and_scheme

from agentseek.console.shared.lists import MOST_COUNTED
from agentseek.console.shared.money import sees_costs
from agentseek.core.encoding import column_text
from agentseek.core.errors import RequestError

if TYPE_CHECKING:
    from agentseek.console.shared.base import ConsoleAdmin

DELETE = "delete"
_UUID = re.compile("[0-9a-f]{32}")


@dataclass(frozen=True)
class Done:
    # For the operator and for the log.
    message: str
    # The row to show next, if not the one that was acted on.
    show: Model | None = None
    download: HttpResponseBase | None = None
    level: int = messages.SUCCESS


@dataclass(frozen=True)
class Caution:
    """What to tell the operator before something that cannot be undone."""

    text: str
    counts: dict[type[Model], int] = field(default_factory=dict)
    # The keys of the rows that a deletion would reach.
    cascade: dict[type[Model], set[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Action:
    label: str
    permission: str
    # Raises RequestError if it is refused.
    perform: Callable[[Any, QueryDict], Done]
    in_bulk: bool = False
    caution: Callable[[Sequence[Any]], Caution] | None = None
    # For an action whose own button has the warning beside it.
    bulk_caution: Callable[[Sequence[Any]], Caution] | None = None
    # In bulk, this acts on all the rows at once, and gives a `Done` or a refusal for each.
    perform_together: Callable[[Sequence[Any]], Sequence[Done | RequestError]] | None = None
    # In place of `perform`, for those who may see costs.
    perform_with_costs: Callable[[Any, QueryDict], Done] | None = None


def act_on_one(
    page: "ConsoleAdmin", request: HttpRequest, name: str, row: Model
) -> HttpResponseBase:
    if confirmation := _confirmation(page, request, name, [row], page.offers[name].caution):
        return confirmation
    [done] = _perform(page, request, name, [row])
    if isinstance(done, RequestError):
        messages.error(request, column_text(f"Nothing was done. {done}"))
        return HttpResponseRedirect(form_page(request) or page.url(row))
    if done.download is not None:
        return done.download
    messages.add_message(request, done.level, done.message)
    target = page.list_url(page.model) if name == DELETE else page.url(done.show or row)
    return HttpResponseRedirect(_if_ours(request.POST.get("next", "")) or target)


def form_page(request: HttpRequest) -> str:
    """The address of the page that the form was on, where what was typed is put back."""
    referrer = request.headers.get("Referer", "")
    if url_has_allowed_host_and_scheme(referrer, request.get_host()):
        parts = urlsplit(referrer)
        if parts.path != request.path:
            return _if_ours(f"{parts.path}?{parts.query}".removesuffix("?"))
    return _if_ours(request.POST.get("next", ""))


def _if_ours(address: str) -> str:
    is_ours = address.startswith("/") and url_has_allowed_host_and_scheme(address, None)
    return address if is_ours else ""


def act_on_many(
    name: str, page: "ConsoleAdmin", request: HttpRequest, chosen: QuerySet[Any]
) -> HttpResponse | None:
    """Each row on its own, so that one refusal does not hold up the others."""
    if (confirmed := request.POST.get("chosen")) is not None:
        # In one field: Django refuses a form of over a thousand.
        chosen = chosen.filter(pk__in=_UUID.findall(confirmed))
    rows = list(chosen[: MOST_COUNTED + 1])
    if len(rows) > MOST_COUNTED:
        messages.error(request, f"Nothing was done. Choose at most {MOST_COUNTED:,} at a time.")
        return None
    if not rows:
        messages.warning(request, "Nothing was done. What was chosen is gone.")
        return None
    caution = page.offers[name].caution or page.offers[name].bulk_caution
    if confirmation := _confirmation(page, request, name, rows, caution):
        return confirmation
    outcomes = _perform(page, request, name, rows)
    refusals = Counter(column_text(str(x)) for x in outcomes if isinstance(x, RequestError))
    if done := len(rows) - refusals.total():
        noun = model_ngettext(page.opts, done)
        messages.success(request, f"{page.offers[name].label}: done for {done} {noun}.")
    for reason, count in refusals.most_common(5):
        messages.warning(request, f"Skipped {count} {model_ngettext(page.opts, count)}. {reason}")
    return None


def _perform(
    page: "ConsoleAdmin", request: HttpRequest, name: str, rows: Sequence[Any]
) -> Iterator[Done | RequestError]:
    if not all(page.may(request, name, row) for row in rows):
        raise PermissionDenied
    action = page.offers[name]
    if action.perform_with_costs and sees_costs(request):
        action = replace(action, perform=action.perform_with_costs)
    for row, outcome in zip(rows, _outcomes(action, rows, request.POST), strict=True):
        if isinstance(outcome, Done) and name == DELETE:
            page.log_deletions(request, [row])  # type: ignore[arg-type]
        elif isinstance(outcome, Done):
            page.log_change(request, row, column_text(outcome.message))
        yield outcome


def _outcomes(
    action: Action, rows: Sequence[Any], form: QueryDict
) -> Iterator[Done | RequestError]:
    if action.perform_together and len(rows) > 1:
        yield from action.perform_together(rows)
        return
    for row in rows:
        try:
            yield action.perform(row, form)
        except RequestError as refusal:
            yield refusal


def _confirmation(
    page: "ConsoleAdmin",
    request: HttpRequest,
    name: str,
    rows: Sequence[Model],
    caution_for: Callable[[Sequence[Any]], Caution] | None,
) -> HttpResponse | None:
    if caution_for is None:
        return None
    action, caution = page.offers[name], caution_for(rows)
    counts = {model: count for model, count in caution.counts.items() if count}
    forbidden = [
        model._meta.verbose_name_plural
        for model, keys in caution.cascade.items()
        if not _may_delete(page.admin_site, request, model, keys)
    ]
    if request.POST.get("post") and not forbidden:
        return None
    noun = model_ngettext(page.opts, len(rows))
    what = f"{noun} {rows[0]}" if len(rows) == 1 else f"{len(rows):,} {noun}"
    context = {
        "title": f"{action.label} {what}?",
        "label": action.label,
        "caution": caution.text,
        "counts": [(f"{n:,}", model_ngettext(model._meta, n)) for model, n in counts.items()],
        "forbidden": forbidden,
        "rows": rows,
        "chosen": " ".join(row.pk.hex for row in rows),
        "bulk_action": request.POST.get("action"),
        "back": page.url(rows[0]) if len(rows) == 1 else page.list_url(page.model),
    }
    return page.render(request, "confirm", context)


def _may_delete(site: AdminSite, request: HttpRequest, model: type[Model], keys: set[Any]) -> bool:
    """As in Django's own view, a project's rows go only with the permission to delete each."""
    if model._meta.app_label.startswith("agentseek") or not site.is_registered(model):
        return True
    page, rows = site.get_model_admin(model), model._base_manager.in_bulk(keys)
    return all(page.has_delete_permission(request, row) for row in rows.values())
