"""A thread as the playground shows it: each thing that the operator sent, and what came of it."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from agentseek.console.playground.markdown import as_html
from agentseek.console.playground.session import TURN
from agentseek.console.shared.chat import Turn
from agentseek.console.shared.markup import clipped, duration, tree
from agentseek.console.shared.money import cost_facts, shown_error, usage_facts
from agentseek.core.secrets import cleared
from runs.feedback.models import Feedback
from runs.models import Run
from runs.streaming.messages import MessageReader
from runs.usage import Usage
from threads.messages import text_of

# How far back in the log the tokens of a running step are looked for.
_FRAMES = 20_000


@dataclass
class Bubble:
    turn: Turn
    # The operator's own.
    thumb: Feedback | None = None

    @property
    def id(self) -> str:
        return str(self.turn.message.get("id") or "")

    @property
    def can_be_rated(self) -> bool:
        return bool(self.id and self.turn.role == "assistant" and self.turn.text)

    @property
    def thumb_buttons(self) -> list[tuple[int, str, bool]]:
        """Each score, with its label and whether it is the one given."""
        given = self.thumb.score if self.thumb else None
        return [(1, "Good reply", given == 1), (0, "Bad reply", given == 0)]

    @property
    def html(self) -> str:
        return as_html(self.turn.text)

    @property
    def whole_text(self) -> str:
        return text_of(self.turn.message)


@dataclass
class Exchange:
    id: str
    # The run that the operator's input started, then those of answers and retries.
    runs: list[Run] = field(default_factory=list)
    bubbles: list[Bubble] = field(default_factory=list)
    # The input, if it is not among the messages.
    given: str = ""
    is_editable: bool = False

    @property
    def last_run(self) -> Run | None:
        return self.runs[-1] if self.runs else None

    @property
    def failure(self) -> dict[str, Any] | None:
        return shown_error(self.last_run and self.last_run.failure)

    @property
    def took(self) -> str:
        """The time that the runs took, without the waits for an answer."""
        spans = [x.ended_at - x.started_at for x in self.runs if x.started_at and x.ended_at]
        return duration(sum(spans, timedelta()))

    @property
    def usage(self) -> dict[str, str]:
        return usage_facts(self._spent, with_cost=False)

    @property
    def cost(self) -> dict[str, str]:
        return cost_facts(self._spent)

    @property
    def _spent(self) -> Usage:
        return sum((run.spent for run in self.runs), Usage())


def exchanges_of(turns: list[Turn], runs: list[Run], saved_by: str | None) -> list[Exchange]:
    """`runs` are oldest first. `saved_by` is the id of the run that saved the state."""
    by_turn: dict[str, list[Run]] = {}
    for run in runs:
        by_turn.setdefault(str(run.metadata.get(TURN, run.pk)), []).append(run)
    if not turns:
        return [_unsaved(key, own) for key, own in by_turn.items()]
    found = [Exchange("earlier")]
    for turn in turns:
        if (key := str(turn.message.get("id"))) in by_turn:
            found.append(Exchange(key, by_turn[key], is_editable=True))
        found[-1].bubbles.append(Bubble(turn))
    key, newest = list(by_turn.items())[-1] if by_turn else ("", [])
    if newest and all(exchange.id != key for exchange in found):
        is_saved = any(str(run.pk) == saved_by for run in newest)
        found.append(Exchange(key, newest) if is_saved else _unsaved(key, newest))
    return [exchange for exchange in found if exchange.runs or exchange.bubbles]


def drafts_of(run: Run) -> list[dict[str, Any]]:
    """The messages that models have written in the step that is running."""
    return [
        {
            "id": message.id,
            "html": as_html(clipped(cleared(message.text))),
            "calls": list(message.tool_calls.values()),
            "inside": "" if message.is_reply else " / ".join(message.nodes),
        }
        for message in MessageReader.of_last_step(run, _FRAMES).messages.values()
        if message.role == "ai" and (message.text or message.tool_calls)
    ]


def _unsaved(key: str, runs: list[Run]) -> Exchange:
    """An exchange whose input is not in the state's messages: not yet, or there are none."""
    match given := runs[0].spec.input:
        case {"messages": [{"id": message_id} as message]} if message_id == key:
            return Exchange(key, runs, [Bubble(Turn(message))])
    return Exchange(key, runs, given=tree(given))
