"""The inbox: every interrupt that waits for a person, the soonest deadline first."""

from typing import Any

from django.db.models import Exists, Min, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse

from agentseek.console.approvals.deploys import deploy_warnings
from agentseek.console.approvals.questions import listed_questions
from agentseek.console.shared.chat import own_metadata, split_state
from agentseek.console.shared.lists import capped_count, count_text, number_in, warn_unreadable
from agentseek.console.shared.markup import as_text, folded, when
from agentseek.console.shared.pages import SinglePage, menu_entry
from agentseek.console.shared.redaction import redacted
from agentseek.console.shared.waits import OpenWaits, open_waits
from agentseek.core.encryption.errors import CannotOpen
from runs.models import paused_threads
from runs.waits.models import Wait, WaitKind
from threads.models import Thread

Approvals = menu_entry("Approvals")
_THREADS_A_PAGE = 20
_TURNS_SHOWN = 4


def waiting_threads() -> QuerySet[Thread]:
    """The paused threads that ask something, the longest wait first."""
    asking = paused_threads().filter(asks_nobody=None).exclude(interrupts={})
    return asking.defer("searchable_values").order_by("state_updated_at", "pk")


def _most_urgent(start: int, count: int) -> list[Thread]:
    """Threads with a deadline come first. Only they are sorted: an index orders the others."""
    waits = Wait.objects.open().filter(kind=WaitKind.QUESTION, due_at__isnull=False)
    soonest = waits.values("thread").annotate(deadline=Min("due_at")).order_by("deadline", "thread")
    timed = soonest.filter(Exists(waiting_threads().filter(pk=OuterRef("thread"))))
    keys = [row["thread"] for row in timed[start : start + count]]
    found = Thread.objects.defer("searchable_values").in_bulk(keys)
    rest = max(start - timed.count(), 0) if start and not keys else 0
    untimed = waiting_threads().exclude(pk__in=waits.values("thread"))
    return [*(found[x] for x in keys if x in found), *untimed[rest : rest + count - len(keys)]]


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
        threads = _most_urgent(start, _THREADS_A_PAGE + 1)
        waits = open_waits(threads)
        entries, warnings = [], deploy_warnings(threads[:_THREADS_A_PAGE])
        for thread in threads[:_THREADS_A_PAGE]:
            try:
                entry = self._entry(request, thread, waits)
                entries.append(entry | {"warning": warnings.get(thread.pk)})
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

    def _entry(self, request: HttpRequest, thread: Thread, waits: OpenWaits) -> dict[str, Any]:
        page: Any = self.admin_site.get_model_admin(Thread)
        return {
            "thread": thread,
            "link": self.link(Thread, thread.pk),
            "since": when(thread.state_updated_at),
            "copy_of": thread.copied_from and self.link(Thread, thread.copied_from),
            "metadata": _labels(thread),
            "turns": _last_turns(thread),
            "questions": listed_questions(thread, waits),
            "target": page.may(request, "answer", thread)
            and self.address(Thread, "do", thread.pk, "answer"),
        }
