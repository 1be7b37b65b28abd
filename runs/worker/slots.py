"""An executor's bookkeeping: which runs it holds, and which it may claim next. It does no I/O."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from uuid import UUID

from runs.family import MAX_DEPTH
from runs.lifecycle.scheduling import Choice


class Slots:
    def __init__(self, count: int) -> None:
        self._count = count
        # The runs that are being claimed or executed. The heartbeat requeues any other.
        self.held: set[UUID] = set()
        # By each held run that waits, the held run that is using its slot.
        self.loans: dict[UUID, UUID] = {}
        # The held runs that wait for another run, with or without a loan. The others are working.
        self.waiting: set[UUID] = set()
        # As of the last poll, each with the size that its group may have.
        self.waiting_suspects: list[tuple[Choice, int]] = []
        # The suspects that are held, each with the size that its group may have.
        self.group: dict[UUID, int] = {}
        # Whether the database may have runs for which no offer will come.
        self.must_look = False
        # Runs may be waiting for a slot, so the one that an offer names need not be the next.
        self.has_backlog = False
        self._wanted_again: set[UUID] = set()
        self._lost_claims: Counter[UUID] = Counter()

    @property
    def free(self) -> int:
        # A run that stops waiting goes on beside its borrower, though there is no slot for it.
        return max(self._count - len(self.held) + len(self.loans), 0)

    @property
    def locked(self) -> list[UUID]:
        """A run that keeps being lost is locked by a transaction, and must not block others."""
        return [run_id for run_id, times in self._lost_claims.items() if times > 1]

    @property
    def waiting_groups(self) -> int:
        return math.ceil(round(sum(1 / size for _, size in self.waiting_suspects), 6))

    def polled(self, suspects: list[tuple[Choice, int]]) -> None:
        self.waiting_suspects, self.must_look = suspects, True
        self._lost_claims.clear()

    def offered(self, run_ids: Iterable[UUID]) -> None:
        """A run that is handed back is offered again before its slot has been released."""
        self._wanted_again |= self.held.intersection(run_ids)

    def take(self, choices: Iterable[Choice]) -> list[Choice]:
        """Give slots to the runs that have none, and return those. Only they may be claimed.

        An offer or a poll may name a run that is being executed. A second claim of that run would
        fail, and so release its slot.
        """
        taken = []
        for choice in choices:
            if self.free and choice.run_id not in self.held:
                self.held.add(choice.run_id)
                taken.append(choice)
        return taken

    def lend(self, lender: UUID, borrower: UUID, group_size: int = 0) -> bool:
        """Whether the borrower has got the lender's slot. If it had one, that is free now."""
        line = [lender]
        while earlier := self._lender_to(line[-1]):
            line.append(earlier)
        is_taken = lender in self.loans or borrower in line or self._lender_to(borrower)
        if is_taken or lender not in self.held or len(line) > MAX_DEPTH:
            return False
        if borrower not in self.held and len(self.held - self.waiting - {lender}) >= self._count:
            return False
        if group_size and borrower not in self.held:
            # The runs that wait for a suspect take no room from it.
            others = [size for run_id, size in self.group.items() if run_id not in line]
            if len(others) >= min([group_size, *others]):
                return False
            self.group[borrower] = group_size
        self.held.add(borrower)
        self.loans[lender] = borrower
        return True

    def take_suspects(self) -> list[Choice]:
        """As `take`, for as many of the waiting suspects as the group has room for."""
        waiting, self.waiting_suspects = self.waiting_suspects, []
        taken = []
        for choice, size in waiting:
            if len(self.group) < min([size, *self.group.values()]) and self.take([choice]):
                self.group[choice.run_id] = size
                taken.append(choice)
        return taken

    def lose(self, run_ids: Collection[UUID]) -> None:
        """The claims of these runs have failed."""
        self._lost_claims.update(run_ids)
        for run_id in run_ids:
            self._vacate(run_id)

    def clear(self, run_id: UUID) -> None:
        """The run keeps its slot, and leaves its place in the group to another suspect."""
        self.group.pop(run_id, None)

    def release(self, run_id: UUID) -> None:
        """The run's attempt is over."""
        self.must_look |= self.has_backlog or run_id in self._wanted_again
        self._vacate(run_id)

    def _lender_to(self, run_id: UUID) -> UUID | None:
        return next((lender for lender, x in self.loans.items() if x == run_id), None)

    def _vacate(self, run_id: UUID) -> None:
        self.held.remove(run_id)
        self.waiting.discard(run_id)
        self.loans.pop(run_id, None)
        if lender := self._lender_to(run_id):
            del self.loans[lender]
        self._wanted_again.discard(run_id)
        self.clear(run_id)
