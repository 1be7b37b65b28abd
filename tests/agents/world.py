"""What one agent meets in one case: its steps, a disturbance at one of them, and its effects."""

import asyncio
import threading
from collections import Counter, defaultdict
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import timedelta
from uuid import uuid4

from django.contrib.auth.models import Group
from langgraph.config import get_config
from langgraph.types import interrupt

import agentseek

QUESTIONS = {
    "text": "Refund it?",
    "review": {
        "action_requests": [{"name": "refund", "args": {}}],
        "review_configs": [{"allowed_decisions": ["approve", "reject"]}],
    },
}
PATIENCE = 60
DAY = timedelta(days=1)
# The data of the events of each name, which are sent together.
EVENTS = {"paid": ["the deposit", "the rest"], "shipped": ["by sea"], "complaint": []}


class Outage(ConnectionError):
    """Of a model's provider, or of what a tool calls."""


@dataclass(eq=False)
class Call:
    """Of a model. Its tokens are those that its provider has reported so far."""

    input_tokens: int = 0
    output_tokens: int = 0
    is_open: bool = True


@agentseek.once
def _record(name):
    Group.objects.create(name=f"{name}/{uuid4().hex}")


@dataclass(eq=False)
class World:
    is_served: bool = False
    # Which of the `QUESTIONS` a tool asks before it has its effect, if any.
    question: str | None = None
    # The step at which `disturb` is called, the first time that it is reached. That may raise.
    step: str | None = None
    disturb: object = None

    name: str = field(default_factory=lambda: uuid4().hex)
    steps: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    keys: dict = field(default_factory=lambda: defaultdict(set))
    delegated: Counter = field(default_factory=Counter)
    run_ids: set = field(default_factory=set)
    disturbed: Future | None = None
    _lock: object = field(default_factory=threading.Lock)

    def enter(self):
        World.newest = self
        return self

    def reach(self, step):
        if waiting := self._disturbance_at(step):
            waiting.result(PATIENCE)

    async def areach(self, step):
        if waiting := self._disturbance_at(step):
            await asyncio.wrap_future(waiting)

    def ask(self):
        if self.question:
            interrupt(QUESTIONS[self.question])

    # Alone, nothing is waited for: each of these three gives at once what it must give when served.

    def sleep(self):
        return agentseek.sleep(DAY) if self.is_served else None

    def ask_in_vain(self):
        return agentseek.ask("Object?", timeout=2 * DAY, default="no") if self.is_served else "no"

    def events(self, name):
        expected = EVENTS[name] or [None]
        if not self.is_served:
            return expected
        return [agentseek.wait_for_event(name, timeout=9 * DAY) for _ in expected]

    def effect(self, what):
        """Async code awaits the result."""
        key = agentseek.idempotency_key() if self.is_served else what
        self.keys[what].add(key)
        return _record(f"{self.name}/{what}") if self.is_served else None

    def effects(self):
        names = Group.objects.filter(name__startswith=self.name).values_list("name", flat=True)
        return sorted(name.split("/")[1] for name in names)

    def _disturbance_at(self, step):
        with self._lock:
            self.steps.append(step)
            if step != self.step or self.disturbed:
                return None
            self.disturbed = Future()
        self.disturbed.set_running_or_notify_cancel()
        threading.Thread(target=self._disturb).start()
        return self.disturbed

    def _disturb(self):
        try:
            self.disturbed.set_result(self.disturb())
        except BaseException as error:
            self.disturbed.set_exception(error)


_by_thread = {}


def world():
    """A sync node may outlive its case, and must not then meet the next one's world."""
    settings = get_config()["configurable"]
    here = _by_thread.setdefault(settings["thread_id"], World.newest)
    here.run_ids.add(settings.get("run_id"))
    return here
