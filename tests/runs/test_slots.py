"""An executor's bookkeeping and the retry policy, in a seeded simulation of their world.

Each step of a poll, a claim or a heartbeat is an event of its own, so that any may pass any other.
"""

import random
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest

from agentseek.core.config.options import options
from runs.lifecycle import retry_policy
from runs.lifecycle.retry_policy import DATABASE_FAILED, HANDED_OVER, WORKER_LOST, WorkerLoad
from runs.lifecycle.scheduling import Choice
from runs.models import Run
from runs.values import EarlierAttempt
from runs.worker.slots import Slots

START = datetime(2030, 1, 1, tzinfo=UTC)
SLOTS = 8


class World:
    def __init__(self, seed):
        self.random, self.now, self.worker = random.Random(seed), START, 0
        self.runs, self.seconds, self.deadly, self.blamed = {}, {}, set(), set()
        self.restart()

    def restart(self):
        self.slots, self.executing = Slots(SLOTS), set()
        self.offers, self.polls, self.claims, self.answers = [], [], [], []

    def add(self, seconds, is_deadly=False):
        """A run that ends, or kills its process, so long after each start."""
        run = Run(pk=UUID(int=len(self.runs)), earlier_attempts=[])
        self.runs[run.pk], self.seconds[run.pk] = run, seconds
        self.deadly |= {run.pk} if is_deadly else set()
        self.offers.append(run.pk)

    def having(self, status):
        return [run for run in self.runs.values() if run.status == status]

    def age(self, run):
        return (self.now - run.updated_at).total_seconds()

    def requeue(self, run, reason, load=None):
        run.failures, run.group_size = retry_policy.judge(run, reason, load)
        past = EarlierAttempt(0, str(self.worker), reason, run.updated_at, self.now)
        run.earlier_attempts.append(past)
        run.status = "error" if run.failures >= options().run_max_attempts else "pending"
        self.blamed |= {run.pk} if run.status == "error" else set()
        self.offers.append(run.pk)

    def die(self):
        running = self.having("running")
        load = WorkerLoad(len(running), sum(run.group_size > 0 for run in running))
        self.restart()
        for run in running:
            self.requeue(run, WORKER_LOST, load)
        for deadly in (run for run in running if run.status == "error"):
            for run in self.having("pending"):
                if run.group_size and retry_policy.is_bystander(run, deadly):
                    run.failures = run.group_size = 0
        self.worker += 1

    def offer_again(self):
        self.offers.append(self.random.choice(list(self.runs)))

    def begin_poll(self):
        suspects = [run for run in self.having("pending") if run.group_size]
        suspects.sort(key=lambda run: (run.group_size, -run.failures))
        self.polls = [*self.polls[-2:], [(Choice(x.pk, None), x.group_size) for x in suspects]]

    def end_poll(self):
        if self.polls:
            self.slots.polled(self.polls.pop(self.random.randrange(len(self.polls))))

    def choose(self):
        if self.claims or self.answers or not (self.offers or self.slots.must_look):
            return
        self.slots.offered(self.offers)
        looked = [x.pk for x in self.having("pending") if self.slots.must_look and not x.group_size]
        chosen = [Choice(key, None) for key in (*self.offers, *looked)]
        self.offers, self.slots.must_look = [], False
        self.claims = [(x.run_id, True) for x in self.slots.take_suspects()]
        self.claims += [(x.run_id, False) for x in self.slots.take(chosen)]

    def commit_claims(self):
        for key, is_suspect in self.claims:
            run = self.runs[key]
            wins = run.status == "pending" and bool(run.group_size) == is_suspect
            if wins:
                run.status, run.updated_at = "running", self.now
            # The connection may die after the commit, and before the answer.
            is_heard = run.count_outcomes(DATABASE_FAILED) or self.random.random() > 0.05
            self.answers.append((key, wins and is_heard))
        self.claims = []

    def answer_claims(self):
        self.slots.lose([key for key, has_won in self.answers if not has_won])
        self.executing |= {key for key, has_won in self.answers if has_won}
        self.answers = []

    def beat(self):
        for run in self.having("running"):
            if run.pk not in self.slots.held:
                assert run.pk not in self.executing, "a live run is requeued"
                self.requeue(run, DATABASE_FAILED)

    def hand_back(self):
        if live := sorted(key for key in self.executing - self.deadly if self.seconds[key] < 10):
            run = self.runs[self.random.choice(live)]
            if run.status == "running" and self.random.random() < 0.1:
                self.requeue(run, HANDED_OVER)

    def release(self):
        for key in [key for key in self.executing if self.runs[key].status != "running"]:
            self.executing.remove(key)
            self.slots.release(key)

    def pass_time(self):
        self.now += timedelta(seconds=1)
        for run in [x for x in self.having("running") if x.pk in self.executing]:
            if self.age(run) >= self.seconds[run.pk]:
                if run.pk in self.deadly:
                    self.die()
                    return
                run.status = "success"
            elif run.group_size and self.age(run) >= retry_policy.probation_seconds(run):
                run.failures = run.group_size = 0
                self.slots.clear(run.pk)

    def go_on(self, until):
        events = [self.offer_again, self.begin_poll, self.end_poll, self.choose, self.beat]
        events += [self.commit_claims, self.answer_claims, self.hand_back, self.release]
        for _ in range(100_000):
            if until():
                return
            self.random.choice([*events, self.pass_time])()
            being_claimed = {key for key, _ in self.claims + self.answers}
            assert self.slots.held == self.executing | being_claimed
            assert len(self.slots.held) == len(self.executing) + len(self.claims + self.answers)
            assert len(self.slots.held) <= SLOTS
            assert all(len(self.slots.group) <= size for size in self.slots.group.values())
        raise AssertionError("the runs have stalled")

    def all_are_executing(self):
        return len(self.executing) == len(self.runs)

    def is_over(self):
        return not (self.slots.held or self.having("pending") or self.having("running"))


def killed_twice(seed, seconds):
    world = World(seed)
    for _ in range(world.random.randint(2, SLOTS - 1)):
        world.add(seconds)
    for _ in range(2):
        world.go_on(world.all_are_executing)
        world.die()
    return world


def test_after_two_kills_from_outside_all_runs_go_on_long_before_any_ends():
    for seed in range(50):
        world = killed_twice(seed, seconds=3600)
        killed_at = world.now

        world.go_on(world.all_are_executing)

        assert world.now - killed_at < timedelta(minutes=3), seed


@pytest.mark.parametrize("seconds_to_kill", [1, 8, 40])
def test_no_live_run_is_requeued_and_only_the_deadly_run_is_blamed(seconds_to_kill):
    for seed in range(25):
        world = killed_twice(seed, seconds=100)
        world.add(seconds_to_kill, is_deadly=True)
        for _ in range(world.random.randrange(12)):
            world.add(world.random.choice([1, 5, 60]))

        world.go_on(world.is_over)

        assert world.blamed == world.deadly, seed
