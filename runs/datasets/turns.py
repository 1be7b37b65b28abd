"""What one run found in its thread and what it added, from the checkpoints that it made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from django.db.models import Q
from langgraph.checkpoint.serde.types import INTERRUPT

from checkpoints.metadata import STOP_KEY
from checkpoints.models import Checkpoint
from checkpoints.tables import Place
from runs.datasets import chats
from runs.datasets.chats import Chat
from runs.datasets.saved import MESSAGES, Saved, Step
from runs.models import Run, RunStatus
from threads.messages import messages_in


class Outline(NamedTuple):
    """One of a run's checkpoints in the root graph, without its values."""

    checkpoint_id: str
    parent_id: str
    metadata: dict[str, Any]

    @property
    def is_before_the_work(self) -> bool:
        """The input is not applied yet, or the server has forked or mended the chat."""
        source = self.metadata.get("source")
        return source in ("input", "fork", "update") and not self.metadata.get(STOP_KEY)


@dataclass
class Turn:
    """What is not known is None, and `gaps` says why."""

    history: Chat | None = None
    messages: Chat | None = None
    # Whether the last of `messages` is also the last of the chat that the run left.
    ends_the_chat: bool = False
    interrupts: list[Any] = field(default_factory=list)
    # The checkpoint that holds the graph's output, if that is more than a chat.
    output_at: str | None = None
    gaps: list[str] = field(default_factory=list)


def outlines_of(runs: Sequence[Run]) -> dict[str, list[Outline]]:
    """By the runs' ids, oldest first. No index has the run, so a thread is read once for all."""
    found: dict[str, list[Outline]] = {str(run.pk): [] for run in runs}
    rows = Checkpoint.objects.filter(thread_id__in={str(x.thread_id) for x in runs}, scope="")
    rows = rows.filter(run_id__in=list(found)).order_by("checkpoint_id")
    for run_id, *columns in rows.values_list("run_id", *Outline._fields):
        found[run_id].append(Outline._make(columns))
    return found


def given_by(run: Run) -> Chat:
    """The messages of the run's input."""
    given = run.spec.input if run.spec.has_input else None
    said = given.get(MESSAGES) if isinstance(given, dict) else None
    # `add_messages` takes a bare text as a user's message.
    texts = said if isinstance(said, list) else [said]
    if said and all(isinstance(x, str) for x in texts) and not messages_in(given):
        return [{"role": "user", "content": text} for text in texts]
    return messages_in(given) or []


class TurnReader:
    def __init__(self, run: Run, own: list[Outline], saved: Saved) -> None:
        self._run, self._own, self._saved = run, own, saved
        self._last = Step([], [])
        # The length of the chat at each step that has been read.
        self._lengths: list[int] = []

    def read(self) -> Turn:
        run, own = self._run, self._own
        if run.is_active:
            return Turn(gaps=["It has not ended."])
        if not own and not run.checkpoint_id:
            return Turn(gaps=["It ended before it had saved anything."])
        # A run that has answered one question and come to the next may have no checkpoint.
        end = own[-1].checkpoint_id if own else run.spec.checkpoint_id or run.checkpoint_id
        if not own and not self._exists(end):
            return Turn(gaps=["Its checkpoints have been deleted."])
        opening = list(takewhile(lambda x: x.is_before_the_work, own))
        start = opening[-1].checkpoint_id if opening else own[0].parent_id if own else end
        later = [x.checkpoint_id for x in own[len(opening) :]]
        if start and own and not opening and not self._exists(start):
            turn = self._from_its_end(end)
        else:
            turn = self._from_its_steps(start, later, end)
        if own and run.checkpoint_id > end and not self._exists(run.checkpoint_id):
            turn.gaps.append("Its last checkpoint has been deleted, so its end may be missing.")
        elif run.has_paused:
            turn.interrupts = self._interrupts(end)
        elif run.status == RunStatus.SUCCESS and self._last.others:
            turn.output_at = end
        return turn

    def _from_its_steps(self, start: str, later: list[str], end: str) -> Turn:
        run, given = self._run, given_by(self._run)
        steps = self._chats([start, *later] if start else later)
        before = next(steps) if start else []
        inherited = [] if run.spec.has_input else self._inherited(start, before)
        made, left = chats.follow(before, steps)
        unfinished = self._unfinished(end, left) if self._was_cut_short else []
        resent = {str(x["id"]) for x in given if x.get("id")}
        known = resent & set(map(chats.identity, before)) if resent else set()
        new = [x for x in given if str(x.get("id")) not in known]
        messages = chats.after_input(new, made + unfinished)
        messages = chats.without(messages, inherited) if inherited else messages
        # A state without a reducer for its messages has only those of the input.
        is_replaced = new and (
            self._lengths[1:2] == [len(new)]
            if run.spec.saves_each_step
            else len(new) > 1 and chats.place_of_input(new, left) == 0
        )
        history = [x for x in before + inherited if not known or x.get("id") not in known]
        turn = Turn([] if is_replaced else history, messages)
        turn.ends_the_chat = messages[-1:] == (left + unfinished)[-1:]
        if not run.spec.saves_each_step and new and left and _has_lost(new, made, before, left):
            turn.gaps.append("It saved only its end, by when the graph had removed messages.")
        if self._was_cut_short and given and not (made or unfinished):
            turn.gaps.append("It ended before its graph had saved a message.")
        return turn

    def _from_its_end(self, end: str) -> Turn:
        """The run's last checkpoint has outlived a pruning."""
        [left], given = self._chats([end]), given_by(self._run)
        if not (left or given):
            return Turn([], [])
        turn = Turn(gaps=["All of its checkpoints but the last have been deleted."])
        if (place := chats.place_of_input(given, left)) is not None:
            turn.history, turn.ends_the_chat = left[:place], True
            turn.messages = left[place + len(given) :] + self._unfinished(end, left)
        return turn

    @property
    def _was_cut_short(self) -> bool:
        return self._run.has_paused or self._run.status != RunStatus.SUCCESS

    def _chats(self, checkpoint_ids: list[str]) -> Iterator[Chat]:
        for step in self._saved.steps(checkpoint_ids):
            self._last = step
            self._lengths.append(len(step.chat))
            yield step.chat

    def _exists(self, checkpoint_id: str) -> bool:
        return self._saved.checkpoints().filter(scope="", checkpoint_id=checkpoint_id).exists()

    def _inherited(self, start: str, chat: Chat) -> Chat:
        """What earlier runs had finished of the step that this run went on with."""
        rows = self._saved.checkpoints().filter(scope="", parent_id=start)
        first = self._own[0].checkpoint_id if self._own else self._run.checkpoint_id
        if not start or rows.filter(checkpoint_id__lt=first).exists():
            # The step had ended, and this run has done it again.
            return []
        return self._unfinished(start, chat, with_its_own=False)

    def _unfinished(self, checkpoint_id: str, chat: Chat, with_its_own: bool = True) -> Chat:
        """The messages that the step after this checkpoint had made when the run ended or began."""
        run, started_at = self._run, self._run.started_at or self._run.created_at
        later = Run.objects.filter(thread_id=run.thread_id, started_at__gte=started_at)
        later = later.exclude(pk=run.pk) if with_its_own else later
        by_then = ~Q(run_id__in=[str(key) for key in later.values_list("pk", flat=True)])
        made = self._written(self._saved.place(checkpoint_id), chat, by_then)
        for place in self._subgraphs(checkpoint_id, by_then) if chat else ():
            [inner] = self._saved.steps([place.checkpoint_id], place.namespace)
            # A subagent that was given a task of its own has a chat of its own.
            if chats.identity(chat[-1]) in map(chats.identity, inner.chat):
                more = chats.added(chat, inner.chat) + self._written(place, inner.chat, by_then)
                made += chats.without(more, made)
        return made

    def _written(self, place: Place, chat: Chat, by_then: Q) -> Chat:
        writes = self._saved.writes(place).filter(by_then, channel=MESSAGES)
        known, made = {str(x["id"]) for x in chat if x.get("id")}, []
        for written in map(chats.chat_in, self._saved.values_of(writes)):
            # Without a reducer, and from a subgraph, a write is the whole chat.
            is_whole = chat and written and chats.identity(written[0]) == chats.identity(chat[0])
            new = chats.added(chat, written) if is_whole else written
            made += [x for x in new if str(x.get("id")) not in known and x.get("type") != "remove"]
        return made

    def _subgraphs(self, checkpoint_id: str, by_then: Q) -> list[Place]:
        """The newest checkpoint of each subgraph that ran in the step after this checkpoint."""
        rows = self._saved.checkpoints().filter(by_then, checkpoint_id__gt=checkpoint_id)
        rows = rows.exclude(scope="").order_by("checkpoint_id")
        found = rows.values_list("checkpoint_ns", "checkpoint_id", "metadata__parents")
        newest = {name: key for name, key, above in found if (above or {}).get("") == checkpoint_id}
        return [self._saved.place(key, name) for name, key in newest.items()]

    def _interrupts(self, end: str) -> list[Any]:
        writes = self._saved.writes(self._saved.place(end))
        asked = self._saved.values_of(writes.filter(run_id=str(self._run.pk), channel=INTERRUPT))
        each = [one for some in asked for one in (some if isinstance(some, Sequence) else [some])]
        # A `@task` and its `@entrypoint` both record the question.
        return list({one.id: one for one in each}.values())


def _has_lost(new: Chat, made: Chat, before: Chat, left: Chat) -> bool:
    """Whether the graph has trimmed or summarised so far that even the run's input is gone."""
    has_input = chats.place_of_input(new[-1:], made) is not None
    return not has_input and len(chats.added(before, left)) == len(left) and len(left) > 1
