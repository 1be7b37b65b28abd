"""The inbox: every interrupt that waits for a person, oldest first."""

from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse

from agentseek.console.base import SinglePage, menu_entry
from agentseek.console.lists import capped_count, count_text, number_in
from agentseek.console.markup import when
from agentseek.console.questions import questions_of
from runs.models import Run
from threads.models import Thread, ThreadStatus

Approvals = menu_entry("Approvals")
_THREADS_A_PAGE = 20


def waiting_threads() -> QuerySet[Thread]:
    """Those that `is_paused` is true of, and that ask something."""
    paused = Thread.objects.filter(
        ~Exists(Run.objects.due().filter(thread=OuterRef("pk"))),
        status__in=(ThreadStatus.INTERRUPTED, ThreadStatus.BUSY),
        resting_status=ThreadStatus.INTERRUPTED,
    )
    return paused.kept().light().exclude(interrupts={}).order_by("state_updated_at", "pk")


class ApprovalsAdmin(SinglePage):
    about = Thread

    def show(self, request: HttpRequest) -> HttpResponse:
        start = number_in(request, "skip", 0)
        threads = list(waiting_threads()[start : start + _THREADS_A_PAGE + 1])
        page = self.admin_site.get_model_admin(Thread)
        entries = [
            {
                "thread": thread,
                "link": self.link(Thread, thread.pk),
                "since": when(thread.state_updated_at),
                "questions": questions_of(thread),
                "target": page.may(request, "answer", thread)  # type: ignore[attr-defined]
                and self.address(Thread, "do", thread.pk, "answer"),
            }
            for thread in threads[:_THREADS_A_PAGE]
        ]
        context = {
            "title": "Approvals",
            "entries": entries,
            "count": count_text(capped_count(waiting_threads())),
            "earlier": str(max(start - _THREADS_A_PAGE, 0)) if start else None,
            "later": start + _THREADS_A_PAGE if len(threads) > _THREADS_A_PAGE else None,
        }
        return self.render(request, "approvals", context)
