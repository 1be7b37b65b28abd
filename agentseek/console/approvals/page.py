"""The inbox: every interrupt that waits for a person, oldest first."""

from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from agentseek.console.approvals.deploys import deploy_warnings
from agentseek.console.approvals.questions import listed_questions
from agentseek.console.shared.chat import own_metadata, split_state
from agentseek.console.shared.lists import capped_count, count_text, number_in, warn_unreadable
from agentseek.console.shared.markup import as_text, folded, when
from agentseek.console.shared.pages import SinglePage, menu_entry
from agentseek.console.shared.redaction import redacted
from agentseek.core.encryption.errors import CannotOpen
from runs.models import paused_threads
from threads.models import Thread

Approvals = menu_entry("Approvals")
_THREADS_A_PAGE = 20
_TURNS_SHOWN = 4


def waiting_threads() -> QuerySet[Thread]:
    """The paused threads that ask something, the longest wait first."""
    asking = paused_threads().defer("searchable_values").exclude(interrupts={})
    return asking.order_by("state_updated_at", "pk")


def _labels(thread: Thread) -> list[tuple[str, str]]:
    pairs = redacted(own_metadata(thread)).items()
    return [(name, folded(x if isinstance(x, str) else as_text(x), 120)) for name, x in pairs]


def _last_turns(thread: Thread) -> list[tuple[str, str]]:
    """The turns begin with the user's request, however many tool calls have come since."""
    turns, _ = split_state(thread.values)
    asked = [turn for turn in turns if turn.role == "user"][-1:]
    last = turns[-_TURNS_SHOWN:]
    shown = last if not asked or any(x is asked[0] for x in last) else asked + last[1:]
    return [(turn.role, folded(turn.line)) for turn in shown]


class ApprovalsAdmin(SinglePage):
    about = Thread

    def show(self, request: HttpRequest) -> HttpResponse:
        start = number_in(request, "skip", 0)
        threads = list(waiting_threads()[start : start + _THREADS_A_PAGE + 1])
        entries, warnings = [], deploy_warnings(threads[:_THREADS_A_PAGE])
        for thread in threads[:_THREADS_A_PAGE]:
            try:
                entries.append(self._entry(request, thread) | {"warning": warnings.get(thread.pk)})
            except CannotOpen as error:
                warn_unreadable(request, thread, error)
        context = {
            "title": "Approvals",
            "entries": entries,
            "count": count_text(capped_count(waiting_threads())),
            "earlier": str(max(start - _THREADS_A_PAGE, 0)) if start else None,
            "later": start + _THREADS_A_PAGE if len(threads) > _THREADS_A_PAGE else None,
        }
        return self.render(request, "approvals", context)

    def _entry(self, request: HttpRequest, thread: Thread) -> dict[str, Any]:
        page: Any = self.admin_site.get_model_admin(Thread)
        return {
            "thread": thread,
            "link": self.link(Thread, thread.pk),
            "since": when(thread.state_updated_at),
            "copy_of": thread.copied_from and self.link(Thread, thread.copied_from),
            "metadata": _labels(thread),
            "turns": _last_turns(thread),
            "questions": listed_questions(thread),
            "target": page.may(request, "answer", thread)
            and self.address(Thread, "do", thread.pk, "answer"),
        }
