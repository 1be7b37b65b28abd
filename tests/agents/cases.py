"""One case: a chat with a served agent that is disturbed, checked against the agent alone."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache

from django.db.models import Sum
from langchain_core.messages import convert_to_messages

from runs.limits.models import Tenant
from runs.models import Run
from runs.tracing.models import ModelCall
from runs.waits.models import KeptEvent, Wait
from tests.agents import disturbances
from tests.agents.provider import TASK, check_history
from tests.agents.ways import ASKING, DONE, FAILED, STOPPED, WAITING, Alone, OpenAI, reply_in
from tests.agents.world import PATIENCE, World
from tests.agents.zoo import AGENTS
from tests.support.services import eventually

GREETING, NEXT = "Hello", "Thanks"
MADE_UP_ID = r"[0-9a-f-]{32,}"
NONE, FAILURE, NEW_MESSAGE = "none", "failure", "new_message"
DISTURBANCES = [NONE, "sigterm", "late_sigterm", "kill", "stop", "budget", FAILURE, NEW_MESSAGE]


@dataclass(frozen=True)
class Case:
    agent: str
    disturbance: str
    step: str | None
    way: type
    streams: bool
    # Whether its tools ask before they pay.
    asks: bool
    # Whether a run that was cut short is followed by one with no input, or by a new message.
    goes_on: bool

    @property
    def question(self):
        if self.disturbance == NEW_MESSAGE:
            return "review"
        return "text" if self.asks and self.way.keeps_a_thread else None

    def check(self, site):
        try:
            _Check(self, site).run()
        except BaseException as error:
            error.add_note(repr(self))
            raise
        finally:
            Tenant.objects.all().delete()


def outline(message):
    """Without the ids, which differ at each try."""
    calls = [(call["name"], call["args"]) for call in message.get("tool_calls", ())]
    return message["type"], message["content"], message.get("status"), calls


def outlines(values):
    return [outline(message) for message in values.get("messages", ())]


def comparable(values):
    others = {key: re.sub(MADE_UP_ID, "id", repr(value)) for key, value in values.items()}
    return others | {"messages": outlines(values), "files": sorted(values.get("files", ()))}


def _past_waits(chat, seen):
    for _ in range(12):
        if seen.status != WAITING:
            break
        seen = chat.wake()
    return seen


def _to_the_end(chat, seen):
    for _ in range(5):
        if (seen := _past_waits(chat, seen)).status != ASKING or not chat.keeps_a_thread:
            break
        seen = chat.answer()
    return seen


class Reference:
    """The agent alone. It meets the case's failure, if that is its disturbance."""

    def __init__(self, agent, question, is_greeted, failing_step=None):
        self.chat = chat = Alone(AGENTS[agent].graph)
        self.world = World(question=question, disturb=disturbances.failure).enter()
        # By step, how many states the root graph had been in when it was first reached.
        self.states_before = {}
        if is_greeted:
            chat.say(GREETING)
        self.world.step, self.world.steps = failing_step, _Steps(self)
        seen = chat.say(TASK)
        self.first_status, self.first_state = seen.status, chat.state()
        self.status = _to_the_end(chat, seen).status
        self.cut_state = chat.state()
        for _ in range(self.status == FAILED):
            assert _to_the_end(chat, chat.go_on()).status == DONE
        self.values, self.effects = chat.state(), sorted(self.world.keys)
        self.steps = list(self.states_before)
        self.states = [[outline(x) for x in state] for state in chat.states]
        self.messages = [outline(x) for x in chat.messages]
        self.next_reply = reply_in(chat.say(NEXT).values, AGENTS[agent])


class _Steps(list):
    def __init__(self, reference):
        self.reference = reference

    def append(self, step):
        self.reference.states_before.setdefault(step, len(self.reference.chat.states))


reference = cache(Reference)


def steps_of(agent):
    return sorted(reference(agent, None, True).steps)


class _Check:
    def __init__(self, case, site):
        self.case, self.site, self.agent = case, site, AGENTS[case.agent]
        failing_step = case.step if case.disturbance == FAILURE else None
        self.alone = reference(case.agent, case.question, case.way.keeps_a_thread, failing_step)
        self.chat = case.way(site, site.graph_ids[case.agent], case.streams)
        self.world = World(is_served=True, question=case.question, disturb=self._disturb).enter()
        # The model calls that were going on while the run was stopped or killed, and their tokens.
        self.cut_calls = {}
        self.calls_before = 0

    def run(self):
        case, chat = self.case, self.chat
        if chat.keeps_a_thread:
            assert chat.say(GREETING).status == DONE, self._last_error()
        self.world.step = case.step
        seen = chat.say(TASK)
        if case.disturbance == NEW_MESSAGE and self.agent.waits and not case.goes_on:
            self._give_up_waits(seen)
        elif case.disturbance == NEW_MESSAGE:
            self._talk_past(_past_waits(chat, seen))
        else:
            self._check_ending(_to_the_end(chat, seen))
        assert max(Counter(self.world.effects()).values(), default=1) == 1
        keys = self.world.keys.values()
        assert {len(some) for some in keys} <= {1}, "an effect has had several idempotency keys"
        assert len(set().union(*keys)) == len(keys)
        self._check_tokens()

    def _disturb(self):
        name, calls = self.case.disturbance, self.world.calls
        before = {call: call.input_tokens for call in calls if call.is_open}
        count = len(calls)
        getattr(disturbances, name)(self.site, self.chat)
        self.calls_before = len(calls)
        if name in ("stop", "kill"):
            self.cut_calls = before | dict.fromkeys(calls[count:], 0)

    def _check_ending(self, seen):
        case, alone = self.case, self.alone
        if self.world.disturbed:
            error = self.world.disturbed.exception(PATIENCE)
            assert (error is None) == (case.disturbance != FAILURE), error
        elif not (seen.status == ASKING and case.way.keeps_a_thread is False):
            assert case.step not in alone.steps, "the step was never reached"
        if seen.status == ASKING:
            assert (alone.first_status, self.chat.keeps_a_thread) == (ASKING, False)
        elif case.disturbance == "stop" and self.world.disturbed:
            assert seen.status == STOPPED
            self._check_cut_short()
        elif case.disturbance == "budget" and self.world.disturbed:
            self._check_budget(seen)
        elif alone.status == FAILED and not (self.agent.hides_failures and seen.status == DONE):
            assert seen.status == FAILED
            self._check_cut_short()
        else:
            self._check_whole(seen)

    def _check_budget(self, seen):
        later = self.world.calls[self.calls_before :]
        # One call may begin, if none has ended in this run. So may one in parallel with it.
        assert len(later) <= 2, "a spent budget has not stopped the run"
        Tenant.objects.all().delete()
        if seen.status == DONE:
            self._check_whole(seen)
        else:
            assert seen.status == FAILED
            self._check_cut_short()

    def _check_whole(self, seen):
        assert seen.status == DONE, self._last_error()
        expected = self.alone.values
        if self.chat.keeps_a_thread:
            assert comparable(self.chat.state()) == comparable(expected)
        if seen.values is not None:
            assert outlines(seen.values) == outlines(expected)
        if seen.bubbles is not None:
            said = [text for kind, text, *_ in outlines(expected) if kind == "ai" and text]
            assert seen.bubbles == said
        self._check_reply(seen, reply_in(expected, self.agent))
        assert self.world.effects() == self.alone.effects
        if self.agent.waits:
            assert not KeptEvent.objects.filter(thread=self.chat.thread_id).exists()
            assert not Wait.objects.open().filter(thread=self.chat.thread_id).exists()

    def _check_reply(self, seen, expected):
        if seen.is_withdrawn:
            is_retried = self.case.disturbance in ("kill", FAILURE)
            assert self.agent.withdraws or is_retried, "nothing was taken back"
        elif seen.streamed is not None:
            assert seen.streamed.endswith(expected)
            assert seen.streamed.count("Done") <= 1
        elif seen.reply is not None:
            assert seen.reply == expected

    def _check_cut_short(self):
        if self.chat.keeps_a_thread:
            self._check_finished_steps(self.case.step)
        may_go_on = self.case.disturbance == FAILURE or not self.agent.counts_per_run
        if self.case.goes_on and self.chat.keeps_a_thread and may_go_on:
            self._check_whole(_to_the_end(self.chat, self.chat.go_on()))
        else:
            self._check_next_message()

    def _check_finished_steps(self, step):
        """The chat is one that the agent alone has had by that step or later, and a little more."""
        stored = self.chat.state().get("messages", [])
        kept = [outline(x) for x in stored if not x.get("response_metadata", {}).get("stopped")]
        reached = self.alone.states_before[step]
        states = self.alone.states[max(reached - 1, 0) :]
        assert any(kept[: len(state)] == state for state in states), (kept, states)
        assert [x for x in kept if x not in self.alone.messages] == []
        assert len(kept) == len({repr(x) for x in kept})
        if self.case.disturbance == "stop":
            check_history(convert_to_messages(stored))

    def _check_next_message(self):
        effects = self.world.effects()
        seen = self.chat.say(NEXT)
        assert seen.status == DONE, self._last_error()
        self._check_reply(seen, self.alone.next_reply)
        if self.chat.keeps_a_thread:
            values = self.chat.state()
            assert reply_in(values, self.agent) == self.alone.next_reply
            if self.case.disturbance == FAILURE and self.agent.has_one_tool_node:
                made_up = [x for x in values["messages"] if x["response_metadata"].get("stopped")]
                assert len(made_up) <= 1, "a tool beside the one that failed has lost its result"
        assert self.world.effects() == effects

    def _give_up_waits(self, seen):
        assert seen.status == WAITING
        self._check_next_message()
        waits = Wait.objects.filter(thread=self.chat.thread_id)
        assert {x.outcome for x in waits} == {"given_up" if self.chat.keeps_a_thread else ""}

    def _talk_past(self, seen):
        assert seen.status == self.alone.first_status
        before = self.alone.first_state
        if seen.status != ASKING:
            # A limit has ended the agent before its question.
            self._check_whole(seen)
        elif isinstance(self.chat, OpenAI):
            # Its client cannot show the review, so the message leaves that to an operator.
            told = self.chat.say(NEXT)
            assert self.chat.thread_id in (told.reply or told.streamed)
            self._check_whole(_to_the_end(self.chat, told))
            before = self.alone.values
        self._check_next_message()
        if self.chat.keeps_a_thread and not self.agent.summarizes:
            assert outlines(self.chat.state())[: len(outlines(before))] == outlines(before)

    def _check_tokens(self):
        runs = Run.objects.filter(pk__in=self.world.run_ids)
        eventually(lambda: not runs.active().exists())
        saved = ModelCall.objects.filter(run_id__in=self.world.run_ids)
        counted = saved.aggregate(x=Sum("input_tokens"), y=Sum("output_tokens"))
        whole = [call for call in self.world.calls if call not in self.cut_calls]
        spent = sum(call.input_tokens for call in whole)
        least = spent + sum(self.cut_calls.values()) * (self.case.disturbance == "stop")
        most = sum(call.input_tokens for call in self.world.calls)
        assert least <= (counted["x"] or 0) <= most
        output = sum(call.output_tokens for call in whole)
        if self.cut_calls or saved.filter(estimated_calls__gt=0).exists():
            assert (counted["y"] or 0) >= output
        else:
            assert (counted["y"] or 0) == output

    def _last_error(self):
        runs = Run.objects.filter(pk__in=self.world.run_ids).order_by("created_at")
        return [(run.status, run.error) for run in runs]
