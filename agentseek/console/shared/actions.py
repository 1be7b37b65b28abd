"""What an operator can do to a row. Each action is a POST, has a permission and is logged."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast
from urllib.parse import urlsplit

from django.contrib import messages
from django.contrib.admin.utils import model_ngettext, unquote
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.http import (
    Http404,
    HttpRequest,
    HttpResponse,
    HttpResponseBase,
    HttpResponseNotAllowed,
    HttpResponseRedirect,
    QueryDict,
)
from django.urls import URLPattern, path, reverse
from django.utils.http import url_has_allowed_host_and_scheme

from agentseek.console.shared.lists import MOST_COUNTED
from agentseek.console.shared.money import sees_costs
from agentseek.console.shared.pages import Page
from agentseek.core.encoding import column_text
from agentseek.core.errors import RequestError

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


# A caution, or a function that makes one for the chosen rows.
Cautioning = Caution | Callable[[Sequence[Any]], Caution]


@dataclass(frozen=True)
class Action:
    label: str
    permission: str
    # Raises RequestError if the action is refused.
    perform: Callable[[Any, QueryDict], Done]
    in_bulk: bool = False
    caution: Cautioning | None = None
    # For an action whose own button has the warning beside it.
    bulk_caution: Cautioning | None = None
    # In bulk, acts on all the rows at once, and gives a `Done` or a refusal for each row.
    perform_together: Callable[[Sequence[Any]], Sequence[Done | RequestError]] | None = None
    # In place of `perform`, for operators who may see costs.
    perform_with_costs: Callable[[Any, QueryDict], Done] | None = None


class ActionPage(Page):
    """No row is edited through a form: each change is one of the page's `offers`."""

    offers: dict[str, Action] = {}

    def may(self, request: HttpRequest, name: str, row: Any = None) -> bool:
        permission = f"{self.opts.app_label}.{self.offers[name].permission}"
        return self.has_view_permission(request, row) and request.user.has_perm(permission)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return DELETE in self.offers and self.may(request, DELETE, obj)

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        return {
            f"{name}_selected": (
                partial(ActionPage._act_on_many, name=name),
                f"{name}_selected",
                f"{action.label}: selected %(verbose_name_plural)s",
            )
            for name, action in self.offers.items()
            if action.in_bulk and self.may(request, name)
        }

    def routes(self) -> list[URLPattern]:
        # A partial can be given attributes, and a bound method cannot.
        view = login_not_required(partial(self.guarded_action_view))
        return [path("<object_id>/do/<name>/", view, name=self.route_name("do")), *super().routes()]

    def visible(self, request: HttpRequest, object_id: str) -> Any:
        """The row, or None if it is gone."""
        row = self.get_object(request, column_text(unquote(object_id)))
        if not self.has_view_permission(request, row):
            raise PermissionDenied
        return row

    def gone(self, request: HttpRequest, object_id: str) -> HttpResponse:
        return self._get_obj_does_not_exist_redirect(request, self.opts, object_id)  # type: ignore[attr-defined]

    def guarded_action_view(
        self, request: HttpRequest, object_id: str, name: str
    ) -> HttpResponseBase:
        """After signing in, Django would send the operator to the action's address, with a GET."""
        site = self.admin_site
        if request.method != "POST" or site.has_permission(request):
            return site.admin_view(self.action_view)(request, object_id, name)
        messages.error(request, "Nothing was done, since you were signed out. Try it again.")
        page = _form_page(request) or self.address(self.model, "change", unquote(object_id))
        return redirect_to_login(page, reverse("admin:login", current_app=site.name))

    def action_view(self, request: HttpRequest, object_id: str, name: str) -> HttpResponseBase:
        if name not in self.offers:
            raise Http404
        if request.method != "POST" and not self.offers[name].caution:
            return HttpResponseNotAllowed(["POST"])
        row = self.visible(request, object_id)
        if not self.may(request, name, row):
            raise PermissionDenied
        return self._act_on_one(request, name, row) if row else self.gone(request, object_id)

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        if DELETE not in self.offers:
            raise PermissionDenied
        return cast(HttpResponse, self.action_view(request, object_id, DELETE))

    def _act_on_one(self, request: HttpRequest, name: str, row: Model) -> HttpResponseBase:
        if confirmation := self._confirmation(request, name, [row], self.offers[name].caution):
            return confirmation
        [done] = self._perform(request, name, [row])
        if isinstance(done, RequestError):
            messages.error(request, column_text(f"Nothing was done. {done}"))
            return HttpResponseRedirect(_form_page(request) or self.url(row))
        if done.download is not None:
            return done.download
        messages.add_message(request, done.level, done.message)
        target = self.list_url(self.model) if name == DELETE else self.url(done.show or row)
        return HttpResponseRedirect(_if_ours(request.POST.get("next", "")) or target)

    def _act_on_many(
        self, request: HttpRequest, chosen: QuerySet[Any], name: str
    ) -> HttpResponse | None:
        """Acts on each row by itself, so that one refusal does not hold up the others."""
        if (confirmed := request.POST.get("chosen")) is not None:
            # The keys come in one field: Django refuses a form of over a thousand.
            chosen = chosen.filter(pk__in=_UUID.findall(confirmed))
        rows = list(chosen[: MOST_COUNTED + 1])
        if len(rows) > MOST_COUNTED:
            messages.error(request, f"Nothing was done. Choose at most {MOST_COUNTED:,} at a time.")
            return None
        if not rows:
            messages.warning(request, "Nothing was done. What was chosen is gone.")
            return None
        caution = self.offers[name].caution or self.offers[name].bulk_caution
        if confirmation := self._confirmation(request, name, rows, caution):
            return confirmation
        outcomes = self._perform(request, name, rows)
        refusals = Counter(column_text(str(x)) for x in outcomes if isinstance(x, RequestError))
        if done := len(rows) - refusals.total():
            noun = model_ngettext(self.opts, done)
            messages.success(request, f"{self.offers[name].label}: done for {done} {noun}.")
        for reason, count in refusals.most_common(5):
            noun = model_ngettext(self.opts, count)
            messages.warning(request, f"Skipped {count} {noun}. {reason}")
        return None

    def _perform(
        self, request: HttpRequest, name: str, rows: Sequence[Any]
    ) -> Iterator[Done | RequestError]:
        if not all(self.may(request, name, row) for row in rows):
            raise PermissionDenied
        action = self.offers[name]
        if action.perform_with_costs and sees_costs(request):
            action = replace(action, perform=action.perform_with_costs)
        for row, outcome in zip(rows, _outcomes(action, rows, request.POST), strict=True):
            if isinstance(outcome, Done) and name == DELETE:
                self.log_deletions(request, [row])  # type: ignore[arg-type]
            elif isinstance(outcome, Done):
                self.log_change(request, row, column_text(outcome.message))
            yield outcome

    def _confirmation(
        self, request: HttpRequest, name: str, rows: Sequence[Model], caution: Cautioning | None
    ) -> HttpResponse | None:
        if caution is None:
            return None
        action, caution = self.offers[name], caution(rows) if callable(caution) else caution
        counts = {model: count for model, count in caution.counts.items() if count}
        forbidden = [
            model._meta.verbose_name_plural
            for model, keys in caution.cascade.items()
            if not self._may_delete(request, model, keys)
        ]
        if request.POST.get("post") and not forbidden:
            return None
        noun = model_ngettext(self.opts, len(rows))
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
            "back": self.url(rows[0]) if len(rows) == 1 else self.list_url(self.model),
        }
        return self.render(request, "confirm", context)

    def _may_delete(self, request: HttpRequest, model: type[Model], keys: set[Any]) -> bool:
        """As in Django's own view, a project's rows go only with the permission to delete each."""
        site = self.admin_site
        if model._meta.app_label.startswith("agentseek") or not site.is_registered(model):
            return True
        page, rows = site.get_model_admin(model), model._base_manager.in_bulk(keys)
        return all(page.has_delete_permission(request, row) for row in rows.values())


def _form_page(request: HttpRequest) -> str:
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
