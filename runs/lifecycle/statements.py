"""The SQL of a run's path: its creation, its claim, each of its steps and its ending.

It is written by hand so that a transaction's statements can travel to Postgres together, which the
ORM cannot do. `agentseek.core.db.pipeline` has the figures.
"""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

from django.db import connections

from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db import sql
from agentseek.core.db.pipeline import OnRows, Rows, current_pipeline, pipelined
from agentseek.core.lifetime import per_runtime
from assistants.models import Assistant
from checkpoints.models import Checkpoint
from checkpoints.reader import newest_row
from runs.limits.models import Tenant
from runs.models import IS_AWAITED_CHILD, Run, may_be_claimed
from threads.models import Thread

_THREAD_FIELDS = (
    *("thread_id", "status", "metadata", "config"),
    *("event_seq", "ttl_minutes", "updated_at", "run_priority", "fairness_group"),
    *("has_paused", "has_waits"),
)
_RUNS, _THREADS, _ASSISTANTS, _TENANTS = (
    x._meta.db_table for x in (Run, Thread, Assistant, Tenant)
)
_OF_THREAD = f"FROM {_RUNS} r WHERE r.thread_id = {_THREADS}.thread_id"
# As `RunQuerySet.active`.
_ACTIVE = f"{_OF_THREAD} AND r.ended_at IS NULL"


def keep_assistants(alias: str, ids: Collection[UUID]) -> None:
    """Keep the assistants from being deleted until the commit. Others may do the same meanwhile."""
    statement = f"""SELECT 1 FROM {_ASSISTANTS}
        WHERE assistant_id IN ({sql.marks(ids)}) {sql.locking(alias, "FOR KEY SHARE")}"""
    sql.defer(alias, statement, _hex(ids))


def read_assistants(alias: str, ids: Collection[UUID]) -> list[Assistant]:
    statement = f"""SELECT {sql.columns(Assistant)} FROM {_ASSISTANTS}
        WHERE assistant_id IN ({sql.marks(ids)})"""
    return [sql.as_object(alias, Assistant, x) for x in sql.execute(alias, statement, _hex(ids))]


def lock_threads(alias: str, ids: Collection[UUID], found: dict[UUID, Thread]) -> None:
    """Once the statement has been sent, `found` has the threads, with their `_THREAD_FIELDS`."""
    statement = f"""SELECT {sql.columns(Thread, _THREAD_FIELDS)} FROM {_THREADS}
        WHERE thread_id IN ({sql.marks(ids)}) AND discard_at IS NULL
        ORDER BY thread_id {sql.locking(alias, "FOR NO KEY UPDATE")}"""
    sql.defer(alias, statement, _hex(ids), partial(_keep, found, alias, Thread, _THREAD_FIELDS))


def read_tenants(alias: str, tenants: dict[str, Tenant]) -> None:
    """Once the statement has been sent, each of the tenants that has a row is replaced by it."""
    statement = f"SELECT {sql.columns(Tenant)} FROM {_TENANTS} WHERE name IN ({sql.marks(tenants)})"
    sql.defer(alias, statement, list(tenants), partial(_keep, tenants, alias, Tenant, None))


def following_indexes(alias: str) -> AbstractContextManager[None]:
    """For reading the first of a backlog. Postgres may expect few runs, and sort them all."""
    is_postgres = connections[alias].vendor == "postgresql"
    return pipelined(alias, ["SET LOCAL enable_sort = off"]) if is_postgres else nullcontext()


def next_priority(alias: str, after: int, now: datetime) -> Rows:
    """The best priority that a waiting run has, or no row."""
    runs, parameters = _due_runs(alias, now)
    statement = f"SELECT priority {runs} AND priority > {after:d} ORDER BY priority LIMIT 1"
    return sql.execute(alias, statement, parameters)


def waiting_tenants(
    alias: str, priority: int, after: str, most: int, now: datetime, skipped: Collection[UUID]
) -> Rows:
    """The tenants that come after a name, and then from the first again, which may repeat one.

    Each has its place, its name, its oldest run, its oldest child that a parent waits for, a run
    that has been lent a place, how many it has going, whether it is suspended, and its own cap.
    The query jumps from tenant to tenant in an index, and reads no run between.
    """
    runs, parameters = _due_runs(alias, now)
    runs += f" AND priority = {priority:d}" + " AND run_id <> %s" * len(skipped)
    parameters += _hex(skipped)
    is_due = runs.partition(" WHERE ")[2]
    first = "ORDER BY r.priority, r.tenant, r.run_at LIMIT 1"
    # With the tenant in this order too, SQLite would sort the tenant's whole backlog.
    oldest = "AND r.tenant = walk.tenant ORDER BY r.run_at LIMIT 1"
    statement = f"""WITH RECURSIVE walk (place, tenant, start) AS (
            SELECT 0, CAST(%s AS text), CAST(NULL AS text)
            UNION ALL
            SELECT place + 1, COALESCE(
                (SELECT r.tenant {runs} AND r.tenant > walk.tenant {first}),
                (SELECT r.tenant {runs} {first})
            ), CASE WHEN place = 1 THEN tenant ELSE start END
            FROM walk WHERE place < {most:d} AND (place < 2 OR tenant <> start))
        SELECT place, tenant, (SELECT run_id {runs} {oldest}),
            (SELECT run_id {runs} AND {_is_awaited_child()} {oldest}),
            (SELECT lent_to {_going("walk.tenant")} AND lent_to IS NOT NULL AND (
                SELECT CASE WHEN r.tenant = walk.tenant AND {is_due} THEN true END
                FROM {_RUNS} r WHERE r.run_id = going.lent_to) LIMIT 1),
            {_count_running("walk.tenant")},
            (SELECT is_suspended FROM {_TENANTS} WHERE name = walk.tenant),
            (SELECT concurrent_runs FROM {_TENANTS} WHERE name = walk.tenant)
        FROM walk WHERE place > 0 AND tenant IS NOT NULL"""
    return sql.execute(alias, statement, [after, *parameters * 5])


def claim(
    alias: str,
    ids: Collection[UUID],
    worker: str,
    suspects: bool,
    counts: bool,
    now: datetime,
    then: OnRows,
) -> None:
    """`then` gets each run, and what `Claimed` says of that run.

    The run of a tenant with a cap is claimed only if this `counts`. The caller must then hold that
    tenant's lock, and give one id.
    """
    usual_cap = project().agentseek.limits.concurrent_runs
    own = f"FROM {_TENANTS} WHERE name = c.tenant"
    cap = f"""COALESCE((SELECT CASE WHEN is_suspended THEN 0 ELSE concurrent_runs END {own}),
        {usual_cap or "NULL"})"""
    # A suspension does not hold back a run that is waited for.
    cap_for_loans = f"COALESCE((SELECT concurrent_runs {own}), {usual_cap or 'NULL'})"
    working = f"(SELECT count(*) {_going('c.tenant')} AND going.lent_to IS NULL)"
    has_room = f"""(COALESCE({_count_running("c.tenant")} < {cap}, true)
        OR EXISTS (SELECT 1 {_going("c.tenant")} AND going.lent_to = c.run_id)
            AND COALESCE({working} < {cap_for_loans}, true))"""
    # The CASE keeps Postgres off the indexes of pending runs. It expects those to be empty, and
    # would read a whole backlog.
    statement = f"""UPDATE {_RUNS} SET status = 'running', attempt = attempt + 1, lent_to = NULL,
            worker = %s, updated_at = %s, started_at = COALESCE(started_at, %s)
        WHERE run_id IN (
            SELECT run_id FROM {_RUNS} c WHERE run_id IN ({sql.marks(ids)})
                AND CASE WHEN {_may_be_claimed()} THEN true END AND (group_size > 0) = %s
                AND {has_room if counts else f"{cap} IS NULL"}
            {sql.locking(alias, "FOR NO KEY UPDATE SKIP LOCKED")})
        RETURNING {sql.columns(Run)},
            NOT EXISTS (SELECT 1 FROM {Checkpoint._meta.db_table} c
                WHERE c.thread_id = {sql.uuid_text(alias, f"{_RUNS}.thread_id")}),
            (SELECT CAST(metadata AS text) FROM {_THREADS} t
                WHERE t.thread_id = {_RUNS}.thread_id),
            (SELECT has_waits FROM {_THREADS} t WHERE t.thread_id = {_RUNS}.thread_id),
            (SELECT 1 FROM {_TENANTS} WHERE name = {_RUNS}.tenant)"""
    if connections[alias].vendor == "postgresql":
        # With a read of its own for each run's first checkpoint, a tenth fewer runs are made.
        statement = f"""WITH claimed AS ({statement}) SELECT * FROM claimed LEFT JOIN LATERAL (
            {newest_row("claimed.thread_id::text")}) AS newest ON claimed.attempt = 1"""
    moment = connections[alias].ops.adapt_datetimefield_value(now)
    sql.defer(alias, statement, [worker, moment, moment, *_hex(ids), suspects], then)


def lock_runs(alias: str, ids: Collection[UUID]) -> Rows:
    """Lock runs and their threads. A row has a run's id, attempt, status and `cancel_reason`."""
    return sql.execute(alias, _locking_runs(alias, ids), _hex(ids))


def expect_runs_unchanged(alias: str, known: Mapping[tuple[UUID, int], bool]) -> bool:
    """As `lock_runs`, but the transaction fails if a run differs from what is known of it.

    `known` says for each run's id and attempt whether it is cancelled. False means that this
    database cannot do it.
    """
    if pipeline := current_pipeline(connections[alias]):
        ids = [run_id for run_id, _ in known]
        # An attempt only rises and a cancel is never withdrawn, so totals show any change.
        # With the status in a WHERE, Postgres might search all running runs for these.
        totals = f"""SELECT count(*) FILTER (WHERE status = 'running') = %s
            AND sum(attempt) = %s AND count(cancel_reason) = %s
            FROM ({_locking_runs(alias, ids)}) AS runs"""
        expected = len(known), sum(attempt for _, attempt in known), sum(known.values())
        pipeline.expect(totals, [*expected, *_hex(ids)])
    return pipeline is not None


def update_threads(
    alias: str, changes: Mapping[UUID, Mapping[str, Any]], sealed_like: Mapping[UUID, Run]
) -> None:
    """`revision` is added to. `status` counts only for a thread with no active run."""
    status = f"""CASE WHEN EXISTS (SELECT 1 {_ACTIVE}) THEN 'busy'
        ELSE COALESCE({{}}, resting_status) END"""
    # Only forwards, since the next run takes its place among the thread's runs from it.
    updated_at = "CASE WHEN updated_at > {0} THEN updated_at ELSE {0} END"
    formulas = {"status": status, "updated_at": updated_at, "revision": "revision + {}"}
    sql.update(alias, Thread, changes, sealed_like, **formulas)


def promote_heads(alias: str, thread_ids: Collection[UUID], now: datetime, then: OnRows) -> None:
    """Make each thread's oldest active run its head. `then` gets its id, and whether it is due."""
    is_held = f"r.waits_out_pauses IS TRUE AND {_THREADS}.has_paused IS TRUE"
    statement = f"""UPDATE {_RUNS} SET is_head = true,
            seq_base = (SELECT event_seq FROM {_THREADS} t WHERE t.thread_id = {_RUNS}.thread_id)
        WHERE run_id IN (
            SELECT (SELECT r.run_id {_ACTIVE} AND NOT ({is_held}) ORDER BY r.run_at LIMIT 1)
            FROM {_THREADS} WHERE thread_id IN ({sql.marks(thread_ids)})
                AND NOT EXISTS (SELECT 1 {_OF_THREAD} AND r.is_head))
        RETURNING run_id, run_at <= %s OR run_at = created_at"""
    due_by = connections[alias].ops.adapt_datetimefield_value(now)
    sql.defer(alias, statement, [*_hex(thread_ids), due_by], then)


def _keep(found: dict[Any, Any], alias: str, model: Any, only: sql.Names, rows: Rows) -> None:
    objects = (sql.as_object(alias, model, row, only) for row in rows)
    found.update({one.pk: one for one in objects})


def _locking_runs(alias: str, ids: Collection[UUID]) -> str:
    return f"""SELECT r.run_id, r.attempt, r.status,
            CASE WHEN r.cancel_requested_at IS NOT NULL THEN r.cancel_reason END AS cancel_reason
        FROM {_THREADS} t JOIN {_RUNS} r ON r.thread_id = t.thread_id
        WHERE r.run_id IN ({sql.marks(ids)})
        ORDER BY t.thread_id {sql.locking(alias, "FOR NO KEY UPDATE OF t, r")}"""


@per_runtime
def _may_be_claimed() -> str:
    return sql.condition(options().database, Run, may_be_claimed(by_this_process=True))


@per_runtime
def _is_awaited_child() -> str:
    return sql.condition(options().database, Run, IS_AWAITED_CHILD)


def _due_runs(alias: str, now: datetime) -> tuple[str, list[Any]]:
    """Without suspects, which are claimed in groups."""
    runs = f"FROM {_RUNS} r WHERE {_may_be_claimed()} AND run_at <= %s AND group_size = 0"
    return runs, [connections[alias].ops.adapt_datetimefield_value(now)]


def _going(tenant: str) -> str:
    return f"""FROM {_RUNS} going WHERE going.tenant = {tenant}
        AND going.status = 'running' AND going.ended_at IS NULL"""


def _count_running(tenant: str) -> str:
    """As `RunQuerySet.in_slots`."""
    return f"""(SELECT count(*) - count(DISTINCT CASE WHEN going.lent_to IS NOT NULL THEN (
            SELECT CASE WHEN b.status = 'running' AND b.tenant = going.tenant THEN b.run_id END
            FROM {_RUNS} b WHERE b.run_id = going.lent_to) END)
        {_going(tenant)})"""


def _hex(ids: Collection[UUID]) -> list[str]:
    return [one.hex for one in ids]
