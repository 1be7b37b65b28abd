"""Telling a repeated request from a new one, before anything can refuse it."""

from collections.abc import Callable, Sequence

from agentseek.core.errors import Gone, RequestError
from runs.idempotency.keys import RequestKey
from runs.models import Run
from runs.submission import Submission
from threads.models import Thread, missing_thread

Outcome = Run | RequestError


def unless_repeated(
    submissions: Sequence[Submission], create: Callable[[Sequence[Submission]], list[Outcome]]
) -> list[Outcome]:
    """Give `create` the new ones. Each repeat gets the run of its key. Needs a transaction."""
    outcomes: dict[int, Outcome] = {n: x.repeats for n, x in enumerate(submissions) if x.repeats}
    keys = {n: x.key for n, x in enumerate(submissions) if x.key and not x.repeats}
    # In one order, so that two transactions cannot wait for each other's keys.
    in_order = sorted(keys, key=lambda n: keys[n].digest)
    repeats = {n for n in in_order if not keys[n].take(submissions[n].run_id)}
    if new := [n for n in range(len(submissions)) if n not in repeats and n not in outcomes]:
        outcomes.update(zip(new, create([submissions[n] for n in new]), strict=True))
    for n in keys.keys() - repeats:
        if isinstance(refusal := outcomes[n], RequestError):
            # The rollback frees the key, so that the request may be tried again.
            raise refusal
    # Last, because the first copy may be among the new ones.
    outcomes |= {n: _earlier_run(submissions[n], keys[n]) for n in repeats}
    return [outcomes[n] for n in range(len(submissions))]


def _earlier_run(submission: Submission, key: RequestKey) -> Outcome:
    try:
        run = key.earlier_run()
    except RequestError as refusal:
        return refusal
    if run is None:
        return Gone("This idempotency key has just expired.")
    allowed = submission.thread_filter
    if allowed and not Thread.objects.filter(allowed, pk=run.thread_id).exists():
        return missing_thread(run.thread_id)
    return run
