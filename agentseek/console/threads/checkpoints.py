"""The saver's rows, decoded and read-only."""

from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet
from django.http import HttpRequest
from langgraph.checkpoint.base import CheckpointTuple

from agentseek.console.shared.base import ConsoleAdmin, column
from agentseek.console.shared.markup import NOTHING, anchor, code, short_checkpoint, short_id, tree
from agentseek.console.shared.timeline import place, steps_of
from agentseek.core.compat.checkpoint import is_state
from checkpoints.models import Checkpoint, Write
from checkpoints.saver import project_saver
from threads.models import Thread


class SavedAdmin(ConsoleAdmin):
    checkpoint = column("Checkpoint", "checkpoint_id", lambda key: code(short_checkpoint(key)))
    ordering = ("-id",)
    sortable_by = ()
    search_help_text = "A thread's whole id."
    when_empty = "A graph saves these as it runs."

    def thread(self, row: Checkpoint | Write) -> str:
        try:
            target = self.address(Thread, "timeline", UUID(row.thread_id))
        except ValueError:
            # A project may use the saver by itself, with any text as a thread's id.
            return row.thread_id
        return anchor(target, short_id(row.thread_id))

    def matching(self, term: str) -> Q:
        return Q(thread_id=term)

    def saved(self, row: Checkpoint | Write) -> CheckpointTuple | None:
        config = place(row.thread_id, checkpoint_id=row.checkpoint_id)
        return next(project_saver().list(config, limit=1), None)


class CheckpointAdmin(SavedAdmin):
    list_display = ("checkpoint", "thread", "subgraph", "step", "source")
    step = column("Step", "metadata", lambda metadata: metadata.get("step"))
    source = column("Source", "metadata", lambda metadata: metadata.get("source"))
    large_columns = ("channels", "header", "inline")
    body = "checkpoint"

    def subgraph(self, row: Checkpoint) -> str:
        return " / ".join(x.partition(":")[0] for x in row.checkpoint_ns.split("|")) or NOTHING

    def heading(self, row: Checkpoint) -> str:
        return f"Checkpoint {short_checkpoint(row.checkpoint_id)}"

    def describe(self, request: HttpRequest, row: Checkpoint) -> dict[str, Any]:
        facts = {"Id": code(row.checkpoint_id), "Thread": self.thread(row)}
        context = {"facts": facts, "sections": {"Metadata": tree(row.metadata)}}
        if (saved := self.saved(row)) is None:
            return context
        values = saved.checkpoint["channel_values"]
        state = tree({name: value for name, value in values.items() if is_state(name)})
        return context | {"steps": steps_of(row.thread_id, [saved]), "state": state}


class WriteAdmin(SavedAdmin):
    list_display = ("channel", "task", "checkpoint", "thread")
    task = column("Task", "task_path", lambda x: x.removeprefix("~__pregel_pull, ") or NOTHING)
    large_columns = ("value",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Write]:
        return super().get_queryset(request).filter(is_remnant=False)

    def heading(self, row: Write) -> str:
        return f"Write to {row.channel}"

    def describe(self, request: HttpRequest, row: Write) -> dict[str, Any]:
        saved = self.saved(row)
        writes = (saved and saved.pending_writes) or ()
        own = [{name: x} for task, name, x in writes if (task, name) == (row.task_id, row.channel)]
        facts = {"Task": self.task(row), "Checkpoint": code(row.checkpoint_id)}
        value = tree(own[0] if len(own) == 1 else own, 4)
        return {"facts": facts | {"Thread": self.thread(row)}, "main": {"Value": value}}
