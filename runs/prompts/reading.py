"""Opening the calls that were kept. All of this is synchronous, and checks no access."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from runs.models import Run
from runs.prompts.models import PromptPage, cutoff
from runs.prompts.pages import MESSAGES, Contents, Entry, Pieces, decoded

# Among how many of a line's latest calls the call before is looked for.
_CANDIDATES = 100


@dataclass(eq=False)
class Record:
    """The start or the end of a call."""

    page: PromptPage
    entry: Entry
    pieces: Pieces

    @property
    def span_id(self) -> str:
        return f"{self.page.attempt}-{self.entry.span}"

    @property
    def call(self) -> tuple[UUID, int, int]:
        return self.page.run_id, self.page.attempt, self.entry.span

    @cached_property
    def items(self) -> list[bytes]:
        """Each message's digest. Ids are no help, since a prompt gets a new one at each call."""
        return self.pieces.items_of(self.entry)

    def message(self, item: bytes) -> Any:
        return decoded(self.pieces.whole(item))

    @cached_property
    def values(self) -> dict[str, Any]:
        """All but the messages, by the names that `snapshots` gives."""
        digests = self.entry.digests.items()
        return {k: decoded(self.pieces.whole(x)) for k, x in digests if k != MESSAGES}

    def new_since(self, before: "Record | None") -> list[bool]:
        """For each message, whether the other call was not sent it."""
        unmatched, flags = Counter(before.items if before else ()), []
        for item in self.items:
            flags.append(unmatched[item] <= 0)
            unmatched[item] -= 1
        return flags


@dataclass
class KeptCall:
    start: Record
    end: Record | None
    # For a model: the call before, in the same line of conversation.
    before: Record | None


def open_call(run: Run, attempt: int, span: int) -> KeptCall | None:
    """None if the call was not kept, or has expired."""
    pages = PromptPage.objects.filter(thread_id=run.thread_id)
    near = pages.filter(run=run, attempt=attempt, first_span__lte=span, last_span__gte=span)
    found: dict[bool, Record] = {}
    before = None
    for volume in _volumes(pages, near.filter(created_at__gt=cutoff())):
        records = _records(volume)
        for position, record in enumerate(records):
            if record.call == (run.pk, attempt, span):
                found[record.entry.is_end] = record
                if record.entry.line:
                    before = _call_before(record, records[:position])
    if (start := found.get(False)) is None:
        return None
    if start.entry.line and before is None:
        earlier = pages.filter(number__lt=start.page.number).exclude(volume=start.page.volume)
        last_volume = earlier.order_by("-number").values("volume")[:1]
        before = _call_before(start, _records(pages.filter(volume=last_volume)))
    return KeptCall(start, found.get(True), before)


def exported_calls(thread_id: UUID) -> Iterator[dict[str, Any]]:
    """Each start and end. A start has only the messages that no earlier start has."""
    pages = PromptPage.objects.filter(thread_id=thread_id)
    seen: set[bytes] = set()
    for volume in _volumes(pages, pages):
        for record in _records(volume):
            entry, items = record.entry, record.pieces.items_of(record.entry)
            new = [record.message(item) for item in items if item not in seen]
            seen.update(items)
            yield {
                "run_id": record.page.run_id,
                "span_id": record.span_id,
                "event": "end" if entry.is_end else "start",
                **({"new_messages": new} if entry.line else {}),
                **record.values,
            }


def _volumes(pages: QuerySet[PromptPage], some: QuerySet[PromptPage]) -> list[QuerySet[PromptPage]]:
    """Those that hold some of a thread's pages. Each is found by a page: its id may change."""
    numbers = dict(some.order_by("number").values_list("volume", "number")).values()
    return [pages.filter(volume=pages.filter(number=n).values("volume")[:1]) for n in numbers]


def _records(volume: QuerySet[PromptPage]) -> list[Record]:
    """Without those that have expired and wait for the sweeper."""
    pages = [(page, Contents.of(bytes(page.data))) for page in volume.order_by("number")]
    pieces, oldest = Pieces(contents for _, contents in pages), cutoff()
    fresh = [(page, contents) for page, contents in pages if page.created_at > oldest]
    return [Record(page, entry, pieces) for page, contents in fresh for entry in contents.entries]


def _call_before(call: Record, earlier: list[Record]) -> Record | None:
    """One node may hold several conversations, such as subagents' or a middleware's own.

    So of its calls, this is the one that shares the most messages. Among equals it is the one that
    begins the most alike and has the same tools and settings, and then the latest. A call
    that shares nothing and is still going belongs to another conversation.
    """
    items = set(call.items)
    digests = {digest for name, digest in call.entry.digests.items() if name != MESSAGES}
    digests.update(call.items[:2])
    # A prompt that has changed back must not make an older call look like the one before.
    is_prompt = bool(call.items) and call.message(call.items[0]).get("type") == "system"
    prompt = set(call.items[:1] if is_prompt else ())

    def likeness(other: Record) -> tuple[int, int]:
        shared = items.intersection(other.items)
        theirs = {*other.entry.digests.values(), *other.items[:2]}
        return len(shared - prompt), len(digests & theirs)

    candidates = [x for x in earlier if x.entry.line == call.entry.line][-_CANDIDATES:]
    scored = [(likeness(other), number) for number, other in enumerate(candidates)]
    ended = {x.call for x in earlier if x.entry.is_end}
    for (shared, _), number in sorted(scored, reverse=True):
        other = candidates[number]
        is_beside_it = other.call[:2] == call.call[:2] and other.call not in ended
        if shared or not is_beside_it:
            return other
    return None
