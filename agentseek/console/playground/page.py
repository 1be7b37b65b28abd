"""The playground's addresses, and who may use them."""

import json
from collections.abc import Callable
from typing import Any
from uuid import UUID, uuid4

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import (
    Http404,
    HttpRequest,
    HttpResponse,
    HttpResponseRedirect,
    JsonResponse,
    QueryDict,
)
from django.urls import URLPattern, reverse
from django.views.decorators.http import require_POST

from agentseek.console.playground import thumbs
from agentseek.console.playground.panels import news, render_panel
from agentseek.console.playground.session import Session, operator_of, threads_of
from agentseek.console.shared.lists import with_id
from agentseek.console.shared.markup import when
from agentseek.console.shared.money import sees_costs
from agentseek.console.shared.pages import SinglePage, menu_entry
from agentseek.core.config.project import project
from agentseek.core.encoding import column_text
from agentseek.core.errors import RequestError
from assistants.models import Assistant, default_assistant_id
from runs.models import Run
from runs.waits.models import Wait
from threads.models import Thread

Playground = menu_entry("Playground")

_ACTIONS: dict[str, Callable[[Session, QueryDict], str]] = {
    "send": Session.send,
    "edit": Session.edit,
    "stop": Session.stop,
    "answer": Session.answer,
    "continue": Session.go_on,
    "retry": Session.retry,
    "thumb": thumbs.press,
    "comment": thumbs.comment,
}
_ASSISTANTS_LISTED, _THREADS_LISTED = 200, 30


class PlaygroundAdmin(SinglePage):
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("agentseek_threads.use_playground")

    def routes(self) -> list[URLPattern]:
        return [
            *super().routes(),
            self.route("<uuid:thread_id>/", self.thread_view, "thread"),
            self.route("<uuid:thread_id>/live/", self.live_view, "live"),
            self.route("<uuid:thread_id>/do/<name>/", require_POST(self.action_view), "do"),
        ]

    def show(self, request: HttpRequest) -> HttpResponse:
        return self.thread_view(request, uuid4())

    def thread_view(self, request: HttpRequest, thread_id: UUID) -> HttpResponse:
        try:
            session = self._session(request, thread_id)
        except Http404 as missing:
            messages.warning(request, str(missing))
            if self._assistants(request).exists():
                return HttpResponseRedirect(self.list_url(Playground))
            return HttpResponseRedirect(reverse("admin:index", current_app=self.admin_site.name))
        fields, last_context = session.input_fields, session.last_context
        is_chat = any(field.name == "messages" for field in fields)
        listed = list(self._assistants(request).order_by("created_at")[:_ASSISTANTS_LISTED])
        context = {
            "title": "Playground",
            "is_nav_sidebar_enabled": False,
            "session": session,
            "assistants": listed if session.assistant in listed else [*listed, session.assistant],
            "mode": "message" if is_chat else "form" if fields else "json",
            "context_json": json.dumps(last_context, ensure_ascii=False) if last_context else "",
            "home": self.list_url(Playground),
            "first_news": self._news(request, session, ""),
        }
        return self.render(request, "playground/page", context | self._links(request, session))

    def live_view(self, request: HttpRequest, thread_id: UUID) -> HttpResponse:
        session = self._session(request, thread_id)
        return JsonResponse(self._news(request, session, request.GET.get("version", "")))

    def action_view(self, request: HttpRequest, thread_id: UUID, name: str) -> HttpResponse:
        session = self._session(request, thread_id)
        if name not in _ACTIONS:
            raise Http404
        try:
            summary = _ACTIONS[name](session, request.POST)
        except RequestError as refusal:
            return JsonResponse({"detail": str(refusal)}, status=refusal.status)
        self.log_change(request, Thread(pk=thread_id), column_text(f"Playground: {summary}"))
        return JsonResponse({})

    def _session(self, request: HttpRequest, thread_id: UUID) -> Session:
        if not self.has_view_permission(request):
            raise PermissionDenied
        operator, threads = operator_of(request.user), Thread.objects.light().filter(pk=thread_id)
        thread = threads.kept().filter(threads_of(operator)).first()
        if thread is None and threads.exists():
            raise Http404("That thread is not one of your conversations in the playground.")
        wanted = thread.metadata.get("assistant_id") if thread else request.GET.get("assistant")
        assistants = self._assistants(request).order_by("created_at")
        if wanted:
            assistants = with_id(assistants, wanted)
        if (assistant := assistants.first()) is None:
            raise Http404("There is no such assistant. It may have been deleted.")
        return Session(operator, assistant, thread_id, thread)

    def _assistants(self, request: HttpRequest) -> QuerySet[Assistant]:
        """Other people's assistants are only for operators who may see them."""
        graph_ids = list(project().graphs)
        if self.sees(request, Assistant):
            return Assistant.objects.filter(graph_id__in=graph_ids)
        return Assistant.objects.filter(pk__in=list(map(default_assistant_id, graph_ids)))

    def _links(self, request: HttpRequest, session: Session) -> dict[str, Any]:
        sees_thread = session.thread and self.sees(request, Thread)
        return {
            "here": self.address(Playground, "thread", session.thread_id),
            "thread_url": sees_thread and self.address(Thread, "change", session.thread_id),
            "runs_url": self.sees(request, Run) and self.list_url(Run),
            "waits_url": self.sees(request, Wait) and self.list_url(Wait),
            "sees_costs": sees_costs(request),
        }

    def _news(self, request: HttpRequest, session: Session, version: str) -> dict[str, Any]:
        update = news(session, version, self._links(request, session))
        if update["version"] != version:
            own = Thread.objects.kept().light().filter(threads_of(session.operator))
            recent = [
                (thread, self.address(Playground, "thread", thread.pk), when(thread.updated_at))
                for thread in own.order_by("-updated_at")[:_THREADS_LISTED]
            ]
            context = {"recent": recent, "thread_id": session.thread_id}
            update["panels"]["threads"] = render_panel("threads", context)
        return update
