"""The interrupts of a thread's newest step: which still wait, and opening one for a new answer.

LangGraph leaves an interrupt among the writes until its step ends. If a run fails after the
answer, the writes alone do not say whether the question is open. Their order does: each run has
rows of its own, and a later row has a higher id.
"""

from collections.abc import Collection, Iterator, Sequence

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME

from agentseek.core.compat.checkpoint import HANDLED, NULL_TASK_ID, ends_its_task
from checkpoints.codec import Codec
from checkpoints.progress import head_id
from checkpoints.reader import Reader, retry_if_deleted
from checkpoints.recent import Recent
from checkpoints.tables import WriteOutline, current_writes, outline_writes, write_rows


class Questions:
    """Reads, synchronously, the root's newest step and the subgraphs' steps inside it."""

    def __init__(
        self, alias: str, serde: SerializerProtocol, thread_id: str, head: str | None = None
    ) -> None:
        """`head` is the last checkpoint of a branch. The default is the thread's newest."""
        self._alias, self._thread_id, self._head = alias, thread_id, head
        retry_if_deleted(self._read, Reader(alias, Codec(serde, alias), Recent()))
        # The ids of the interrupts that wait for an answer.
        self.waiting: list[str] = []
        # The ids of the interrupts whose answer a finished node used, before the run failed.
        self.spent: list[str] = []
        for write in self._unfinished():
            for one in self._asked[write] if not write.scope else ():
                found = self.spent if self._was_used(one, since=write) else self.waiting
                found += [] if one in found else [one]

    def reopen(self, interrupt_ids: Collection[str], run_id: str) -> None:
        """Take back the answers that earlier runs gave, or LangGraph would replay them.

        The run's own rows cover the old ones, so rolling it back undoes this too.
        """
        answers = [write for write in self._writes if write.channel == RESUME]
        for write in current_writes(answers):
            if write.task_id == NULL_TASK_ID and not write.scope and write.run_id != run_id:
                self._cover(write, None, run_id)
        for question in self._unfinished():
            given = [write for write in answers if write.task == question.task]
            before = [x for x in given if x.id < question.id or x.run_id == question.run_id]
            if given != before and not set(self._asked[question]).isdisjoint(interrupt_ids):
                self._cover(given[-1], before[-1] if before else None, run_id)
        # LangGraph would count these as open, and so refuse an answer that has no id.
        handled = {write.task for write in self._writes if write.channel == HANDLED}
        for question in self._asked:
            if question.task in handled:
                self._cover(question, None, run_id)

    def _read(self, reader: Reader) -> None:
        head = self._head or head_id(self._alias, self._thread_id)
        found = outline_writes(self._alias, self._thread_id, since=head) if head else []
        self._writes = sorted(
            (x for x in found if not x.is_remnant and (x.scope or x.checkpoint_id == head)),
            key=lambda write: write.id,
        )
        questions = [write for write in current_writes(self._writes) if write.channel == INTERRUPT]
        values = reader.written_values([write.id for write in questions])
        raised = {
            write: value if isinstance(value, Sequence) else [value]
            for write in questions
            if write.task_id != NULL_TASK_ID and (value := values.get(write.id))
        }
        self._asked = {write: [one.id for one in some] for write, some in raised.items()}
        # By its id, the value of each interrupt.
        self.values = {one.id: one.value for some in raised.values() for one in some}

    def _unfinished(self) -> Iterator[WriteOutline]:
        finished = {write.task for write in self._writes if ends_its_task(write.channel)}
        return (question for question in self._asked if question.task not in finished)

    def _was_used(self, interrupt_id: str, since: WriteOutline) -> bool:
        """Whether a run has since got past the task that asked, in a subgraph or a `@task`."""
        askers = [write for write, ids in self._asked.items() if interrupt_id in ids]
        return any(
            (later.task == asker.task and ends_its_task(later.channel))
            or (later.scope == asker.scope and later.checkpoint_id > asker.checkpoint_id)
            for later in self._writes
            if later.id > since.id and later.run_id
            for asker in askers
        )

    def _cover(self, slot: WriteOutline, restored: WriteOutline | None, run_id: str) -> None:
        """Put an earlier write back in the slot, or with None empty it."""
        rows = write_rows(self._alias).filter(thread_id=self._thread_id)
        row = rows.get(pk=(restored or slot).id)
        if restored is None:
            row.value, row.blob_id = None, 0
        place = {name: getattr(slot, name) for name in ("scope", "checkpoint_id", "task_id", "idx")}
        rows.filter(run_id=run_id, **place).delete()
        row.pk, row.run_id = None, run_id
        rows.bulk_create([row])
