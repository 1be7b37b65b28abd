"""What an operator can do to a row. Each action is a POST, has a permission and is logged."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from django.contrib import messages
from django.contrib.admin import AdminSite
from django.contrib.admin.utils import model_ngettext
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.utils.http import url_has_allowed_host_and_scheme

from agentseek.console.lists import MOST_COUNTED
from agentseek.core.encoding import column_text
from agentseek.core.errors import RequestError

if TYPE_CHECKING:
    from agentseek.console.base import ConsoleAdmin

DELETE = "delete"
_UUID = re.compile("[0-9a-f]{32}")


@dataclass(frozen=True)
class Done:
    # For the operator and for the log.
    message: str
    # The row to show next, if not the one that was acted on.
    show: Model | None = None
    download: HttpResponse | None = None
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


def act_on_one(page: "ConsoleAdmin", request: HttpRequest, name: str, row: Model) -> HttpResponse:
    if confirmation := _confirmation(page, request, name, [row]):
        return confirmation
    target = page.url(row)
    try:
        done = _perform(page, request, name, row)
    except RequestError as refusal:
        messages.error(request, column_text(f"Nothing was done. {refusal}"))
    else:
        if done.download is not None:
            return done.download
        messages.add_message(request, done.level, done.message)
        target = page.list_url(page.model) if name == DELETE else page.url(done.show or row)
    wanted = request.POST.get("next", "")
    is_ours = wanted.startswith("/") and url_has_allowed_host_and_scheme(wanted, None)
    return HttpResponseRedirect(wanted if is_ours else target)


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
    if confirmation := _confirmation(page, request, name, rows):
        return confirmation
    refusals: Counter[str] = Counter()
    for row in rows:
        try:
            _perform(page, request, name, row)
        except RequestError as refusal:
            refusals[column_text(str(refusal))] += 1
    if done := len(rows) - refusals.total():
        noun = model_ngettext(page.opts, done)
        messages.success(request, f"{page.offers[name].label}: done for {done} {noun}.")
    for reason, count in refusals.most_common(5):
        messages.warning(request, f"Skipped {count} {model_ngettext(page.opts, count)}. {reason}")
    return None


def _perform(page: "ConsoleAdmin", request: HttpRequest, name: str, row: Any) -> Done:
    if not page.may(request, name, row):
        raise PermissionDenied
    done = page.offers[name].perform(row, request.POST)
    if name == DELETE:
        page.log_deletions(request, [row])  # type: ignore[arg-type]
    else:
        page.log_change(request, row, column_text(done.message))
    return done


def _confirmation(
    page: "ConsoleAdmin", request: HttpRequest, name: str, rows: Sequence[Model]
) -> HttpResponse | None:
    action = page.offers[name]
    if action.caution is None:
        return None
    caution = action.caution(rows)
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
