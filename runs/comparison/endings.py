"""Measuring runs as they end."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from django.db.models import F
from django.db.models.functions import Coalesce

from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db import sql
from agentseek.core.encoding import dumps
from runs.comparison.groups import Group
from runs.comparison.measures import COST, ESTIMATED, FAILURE, REJECTION, STOP, TIME, UNPRICED
from runs.comparison.models import Observation
from runs.ending import Ending
from runs.models import FAILED, Run, RunQuerySet, RunStatus
from runs.spec import is_by_id
from runs.waits.models import Wait

# The decisions of LangChain's middleware and of Agent Inbox, and whether each is a rejection.
_DECISIONS = {
    **dict.fromkeys(("approve", "accept", "edit", "respond", "response"), False),
    **dict.fromkeys(("reject", "ignore"), True),
}


def record_measures(endings: Sequence[Ending], now: datetime) -> None:
    measured = []
    for ending in endings:
        group = Group.of(ending.run)._replace(graph_version=ending.graph_version)
        measured.append((group, _measures(ending, now)))
        if decisions := _decisions_of(ending):
            asker = _asker_of(ending.run)
            if asker is None or not _was_answered_before(ending.run, asker):
                _note_rejections(asker or ending.run, int(sum(decisions)))
                measured.append((Group.of(asker) if asker else group, {REJECTION: decisions}))
    rows = [(dumps(list(group)).decode(), "", dumps(added).decode()) for group, added in measured]
    columns = "group", "score_key", "added"
    sql.insert(options().database, Observation._meta.db_table, columns, rows)


def _measures(ending: Ending, now: datetime) -> dict[str, list[float]]:
    run, status = ending.run, ending.status
    measures: dict[str, list[float]] = {
        FAILURE: [int(status in FAILED)],
        STOP: [int(status == RunStatus.INTERRUPTED)],
    }
    # A version that fails or is stopped sooner is not quicker.
    if status == RunStatus.SUCCESS and run.started_at:
        measures[TIME] = [(now - run.started_at).total_seconds()]
    if project().agentseek.tracing:
        usage = run.spent_with_children
        measures[COST] = [] if usage.cost_usd is None else [usage.cost_usd]
        measures |= {UNPRICED: [1]} if usage.unpriced_calls else {}
        measures |= {ESTIMATED: [1]} if usage.estimated_calls else {}
    return measures


def _decisions_of(ending: Ending) -> list[float]:
    """For each approval that somebody answered with this run: 1 if it was rejected, or else 0."""
    run = ending.run
    if ending.summary is None or ending.is_unanswered or not run.answers:
        return []
    resume = run.spec.resume
    answers = list(resume.values()) if is_by_id(resume) else [resume]
    decisions: list[float] = [int(x) for answer in answers for x in _rejections_in(answer)]
    # At a deadline the server rejects, which says nothing of the version.
    lapsed = Wait.objects.filter(thread=run.thread_id, woken_by=run.pk)
    return [] if decisions and ending.waits.had_waits and lapsed.exists() else decisions


def _rejections_in(answer: Any) -> Iterator[bool]:
    if isinstance(answer, bool):
        yield not answer
        return
    given = answer.get("decisions", [answer]) if isinstance(answer, dict) else answer
    for one in given if isinstance(given, list) else ():
        if (
            isinstance(one, dict)
            and isinstance(kind := one.get("type"), str)
            and kind in _DECISIONS
        ):
            yield _DECISIONS[kind]


def _asker_of(answer: Run) -> Run | None:
    """The run whose version chose what was to be approved."""
    return _earlier_runs(answer).filter(has_paused=True).order_by("created_at").last()


def _was_answered_before(answer: Run, asker: Run) -> bool:
    """An answer is sent again if its node has failed or was stopped, and counts only once."""
    between = _earlier_runs(answer).filter(created_at__gt=asker.created_at, attempt__gt=0)
    ids = set(answer.answers.ids if answer.answers else ())
    return any(run.answers and ids & set(run.answers.ids) for run in between)


def _earlier_runs(run: Run) -> RunQuerySet:
    return Run.objects.light().filter(thread=run.thread_id, created_at__lt=run.created_at)


def _note_rejections(run: Run, count: int) -> None:
    if count:
        Run.objects.filter(pk=run.pk).update(rejections=Coalesce(F("rejections"), 0) + count)
