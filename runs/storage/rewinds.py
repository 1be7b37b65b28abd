"""Taking checkpoints and answers back, before an attempt starts its graph."""

from enum import Enum, auto

from checkpoints import progress
from checkpoints.deletion import delete_for_runs
from checkpoints.questions import Questions
from checkpoints.serde import project_serde
from runs.lifecycle.fence import Lease, RunOperation
from runs.models import Run


class Kept(Enum):
    """What stays of a run's earlier attempts."""

    NOTHING = auto()
    # The run's answer has reached its node.
    ANSWER = auto()
    # The run has a checkpoint of the root graph, and goes on from there.
    STEPS = auto()


class Rewind(RunOperation[Kept]):
    """Undo what an earlier attempt left that would be applied again."""

    def __init__(self, lease: Lease, wholly: bool = False) -> None:
        self.fence, self.wholly = lease, wholly

    def write(self, alias: str, run: Run) -> Kept:
        thread_id, run_id = str(run.thread_id), str(run.pk)
        if not self.wholly and progress.owns_root_checkpoint(alias, thread_id, run_id):
            progress.forget_used_answer(alias, thread_id, run_id)
            return Kept.STEPS
        is_time_travel = run.spec.checkpoint_id and not run.answers
        if self.wholly or is_time_travel or run.spec.has_input:
            delete_for_runs(alias, project_serde(), [run_id], thread_id)
            return Kept.NOTHING
        # The run's finished tasks, and its steps inside subgraphs, need not be repeated.
        has_answered = progress.rewind_unfinished(alias, thread_id, run_id)
        return Kept.ANSWER if has_answered else Kept.NOTHING


class Reopen(RunOperation[None]):
    """Take back what earlier runs answered to the questions that this run answers."""

    def write(self, alias: str, run: Run) -> None:
        assert run.answers
        questions = Questions(alias, project_serde(), str(run.thread_id), run.answers.branch)
        questions.reopen(run.answers.ids, str(run.pk))


class UndoStop(RunOperation[bool]):
    """Delete the checkpoint that a Stop has added. The result says whether there was one."""

    def write(self, alias: str, run: Run) -> bool:
        return progress.undo_stop(alias, project_serde(), str(run.thread_id))
