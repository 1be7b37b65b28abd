"""Holding a run: claiming it, writing for it behind the fence, and giving it back."""

from collections.abc import Callable, Collection, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self
from uuid import UUID

from django.db import connections
from django.utils import timezone

from agentseek.core.db import sql
from agentseek.core.db.bridge import atomic, on_commit
from agentseek.core.db.bundling import Rows, current_bundle
from agentseek.core.db.writer import Fence, Operation, group_by
from agentseek.core.options import options
from checkpoints import upkeep
from checkpoints.models import Checkpoint
from runs.dispatch import dispatcher
from runs.ending import Ending, last_batch, record_endings
from runs.models import MAX_FAILURES, Run, RunStatus
from runs.streaming import log
from runs.streaming.frames import Batch
from runs.streaming.hub import Notice, hub
from threads.models import Thread

_RUNS, _THREADS = Run._meta.db_table, Thread._meta.db_table
WORKER_LOST, HANDED_OVER, DATABASE_FAILED = "worker lost", "handed over", "database failed"


class Lease(Fence):
    """One attempt's right to write for a run. `on_change` hears of a cancel or of its loss."""

    waits_out_outages = True

    def __init__(self, run: Run, on_change: Callable[[], object]) -> None:
        self.run, self.on_change = run, on_change
        self.event_count = run.event_count
        self.is_cancelled = False

    @classmethod
    def insist(cls, fences: list[Self]) -> bool:
        alias, known = options().database, {lease.token: lease.is_cancelled for lease in fences}
        if bundle := current_bundle(connections[alias]):
            # An attempt only rises and a cancel is never withdrawn, so totals show any change.
            # With the status in a WHERE, Postgres might search all running runs for these.
            totals = f"""SELECT count(*) FILTER (WHERE status = 'running') = %s
                AND sum(attempt) = %s AND count(cancelled_at) = %s
                FROM ({_locking(alias, known)}) AS runs"""
            expected = len(known), sum(attempt for _, attempt in known), sum(known.values())
            bundle.expect(totals, [*expected, *(run_id.hex for run_id, _ in known)])
        return bundle is not None

    @classmethod
    def still_held(cls, fences: list[Self]) -> Collection[Self]:
        alias = options().database
        rows = sql.execute(alias, _locking(alias, fences), [x.run.pk.hex for x in fences])
        running = {(sql.as_uuid(row[0]), row[1]): row[3] for row in rows if row[2] == "running"}
        held = [lease for lease in fences if lease.token in running]
        for lease in held:
            if running[lease.token]:
                lease.cancel()
        return held

    @property
    def token(self) -> tuple[UUID, int]:
        return self.run.pk, self.run.attempt

    def cancel(self) -> None:
        if not self.is_cancelled:
            self.is_cancelled = True
            self.on_change()

    def broke(self, error: BaseException) -> None:
        super().broke(error)
        self.on_change()

    def mended(self) -> "Lease":
        """The same right, after the database refused a write, so that the run can still end."""
        lease = Lease(self.run, self.on_change)
        lease.event_count, lease.is_cancelled = self.event_count, self.is_cancelled
        return lease


class Claimed(NamedTuple):
    run: Run
    # Its thread has no checkpoint yet, which spares the graph its first read.
    is_first: bool


class Claim(Operation):
    """Its result is `Claimed`, or None if the run is not there for the taking."""

    # Last, and skipping locked rows, so that it never waits while the batch holds threads' locks.
    stage = 90

    def __init__(self, run_id: UUID, worker: str) -> None:
        self.run_id, self.worker = run_id, worker

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        now = connections[alias].ops.adapt_datetimefield_value(timezone.now())
        # A process has one executor, so they are all for the same worker. The CASE keeps Postgres
        # off the indexes of pending runs, which it expects to be empty and would read whole.
        statement = f"""UPDATE {_RUNS} SET status = 'running', attempt = attempt + 1,
                worker = %s, updated_at = %s, started_at = COALESCE(started_at, %s)
            WHERE run_id IN (
                SELECT run_id FROM {_RUNS} WHERE run_id IN ({sql.marks(batch)})
                    AND CASE WHEN status = 'pending' THEN is_head END
                    AND cancel_requested_at IS NULL AND failures < {MAX_FAILURES}
                {sql.locking(alias, "FOR NO KEY UPDATE SKIP LOCKED")})
            RETURNING {sql.columns(Run)}, NOT EXISTS (
                SELECT 1 FROM {Checkpoint._meta.db_table} c
                WHERE c.thread_id = {sql.uuid_text(alias, f"{_RUNS}.thread_id")})"""
        ids = [claim.run_id.hex for claim in batch]
        values = [batch[0].worker, now, now, *ids]
        sql.defer(alias, statement, values, partial(cls._hand_out, alias, batch))

    @classmethod
    def _hand_out(cls, alias: str, batch: list[Self], rows: Rows) -> None:
        won = [Claimed(sql.as_object(alias, Run, row[:-1]), bool(row[-1])) for row in rows]
        by_id = {claimed.run.pk: claimed for claimed in won}
        for claim in batch:
            claim.result = by_id.pop(claim.run_id, None)


class Record(Operation):
    """An event's text, or the run's ending. One commit's events of a run become one row."""

    stage = 20
    fence: Lease
    notice: Notice | None = None

    def __init__(self, lease: Lease, entry: bytes | Ending) -> None:
        self.fence, self.entry = lease, entry

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        batches: dict[UUID, Batch] = {}
        endings = []
        for lease, records in group_by(batch, lambda record: record.fence).items():
            run, last = lease.run, records[-1]
            texts = [record.entry for record in records if isinstance(record.entry, bytes)]
            if isinstance(last.entry, Ending):
                endings.append(ending := _with_cancel(last.entry, lease))
                batches[run.pk] = last_batch(ending, lease.event_count, texts)
                last.notice, last.result = ending.notice(batches[run.pk]), ending
            else:
                batches[run.pk] = Batch.of(
                    run.thread_id, run.pk, run.seq_base, lease.event_count, texts
                )
                last.notice = Notice(run.thread_id, run.pk, batches[run.pk])
        log.append(alias, list(batches.values()))
        if endings:
            record_endings(alias, endings, batches)
        for run in (ending.run for ending in endings if ending.run.answers):
            upkeep.forget_used_answer(alias, str(run.thread_id), str(run.pk))

    @classmethod
    def committed(cls, batch: list[Self]) -> None:
        # Numbered only now, so that a batch that fails leaves no gap.
        for record in batch:
            if record.notice and record.notice.batch:
                record.fence.event_count += record.notice.batch.size
        hub.publish([record.notice for record in batch if record.notice])


class GiveBack(Operation):
    """Put the run back in the queue, through no fault of its own."""

    stage = 30
    fence: Lease

    def __init__(self, lease: Lease, reason: str) -> None:
        self.fence, self.reason = lease, reason

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        for operation in batch:
            _requeue(operation.fence.run, operation.reason)
            on_commit(partial(dispatcher().send, operation.fence.run.pk))


def take_away(tokens: Sequence[tuple[UUID, int]], reason: str) -> list[Run]:
    """Requeue the runs that are still in these attempts. Whoever held them can write no more."""
    taken = []
    for run_id, attempt in tokens:
        held = Run.objects.light().filter(pk=run_id, attempt=attempt, status=RunStatus.RUNNING)
        with atomic():
            # A frozen worker may hold the lock for a few seconds more. The next sweep tries again.
            threads = Thread.objects.filter(pk__in=held.values("thread_id"))
            is_locked = threads.select_for_update(no_key=True, skip_locked=True).values("pk")[:1]
            if is_locked and (run := held.select_for_update(no_key=True).first()):
                _requeue(run, reason)
                taken.append(run)
                # A last attempt is left to the polls, which take one of those at a time.
                if run.failures < MAX_FAILURES - 2:
                    on_commit(partial(dispatcher().send, run.pk))
    return taken


def _locking(alias: str, runs: Sized) -> str:
    return f"""SELECT r.run_id, r.attempt, r.status, r.cancel_requested_at AS cancelled_at
        FROM {_THREADS} t JOIN {_RUNS} r ON r.thread_id = t.thread_id
        WHERE r.run_id IN ({sql.marks(runs)})
        ORDER BY t.thread_id {sql.locking(alias, "FOR NO KEY UPDATE OF t, r")}"""


def _requeue(run: Run, reason: str) -> None:
    now = timezone.now()
    is_too_often = reason == DATABASE_FAILED and run.count_outcomes(reason) >= MAX_FAILURES
    attempt = {"attempt": run.attempt, "worker": run.worker, "outcome": reason}
    attempt |= {"started_at": run.updated_at.isoformat(), "ended_at": now.isoformat()}
    Run.objects.filter(pk=run.pk).update(
        status=RunStatus.PENDING,
        failures=run.failures + (reason == WORKER_LOST or is_too_often),
        event_count=log.count_logged(run),
        earlier_attempts=[*(run.earlier_attempts or ()), attempt],
        updated_at=now,
    )


def _with_cancel(ending: Ending, lease: Lease) -> Ending:
    """A cancel that was accepted holds, even if the graph got to its end first."""
    is_overtaken = lease.is_cancelled and ending.status == RunStatus.SUCCESS
    return replace(ending, status=RunStatus.INTERRUPTED) if is_overtaken else ending
