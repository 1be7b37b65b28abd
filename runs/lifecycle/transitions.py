"""The changes of status that a run can go through."""

from runs.models import Run, RunStatus

_PENDING, _RUNNING = RunStatus.PENDING, RunStatus.RUNNING

# From a status, to a status: the module that does it, and when. `enqueue` makes a run pending.
TRANSITIONS: dict[tuple[str, str], str] = {
    (_PENDING, _RUNNING): "claim: a worker takes it",
    (_PENDING, RunStatus.INTERRUPTED): "cancel, orphans: it is cancelled while no worker has it",
    (_PENDING, RunStatus.ERROR): "orphans: its workers have died too often",
    (_PENDING, RunStatus.TIMEOUT): "orphans: its worker was too busy to end it in time",
    (_RUNNING, _PENDING): "requeue: its worker stops, dies, or loses the database",
    (_RUNNING, RunStatus.SUCCESS): "finish: its graph ends or pauses",
    (_RUNNING, RunStatus.INTERRUPTED): "finish: it is cancelled",
    (_RUNNING, RunStatus.ERROR): "finish: its graph raises",
    (_RUNNING, RunStatus.TIMEOUT): "finish: it passes RUN_TIMEOUT_SECONDS",
}


def next_status(run: Run, status: str) -> str:
    """The value to store. Raises ValueError for a change that the table does not have."""
    if (run.status, status) not in TRANSITIONS:
        raise ValueError(f"Run {run.pk} cannot go from {run.status} to {status}.")
    return str(status)
