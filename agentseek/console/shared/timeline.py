"""A thread's checkpoints as steps. The saver alone is read, so the graph need not still exist."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME, TASKS
from langgraph.constants import START

from agentseek.console.shared.changes import ABSENT, Change, channel_changes
from agentseek.console.shared.markup import as_text, clock, duration, folded, short_checkpoint, tree
from agentseek.core.compat.checkpoint import is_state, is_triggered
from checkpoints.models import Checkpoint, Write
from checkpoints.saver import project_saver

PAGE = 30
_MOST_CHANGES = 20
_TO_NODE = "branch:to:"
_SOURCES = {"input": "Input", "update": "State edited", "fork": "Fork"}
_HAPPENINGS = {
    ERROR: ("error", "failed with"),
    INTERRUPT: ("interrupted", "asked"),
    RESUME: ("success", "was answered"),
}


def place(thread_id: object, **rest: str) -> RunnableConfig:
    return {"configurable": {"thread_id": str(thread_id), **rest}}


def id_of(config: RunnableConfig | None) -> str:
    return config["configurable"]["checkpoint_id"] if config else ""


@dataclass
class Step:
    saved: CheckpointTuple
    parent: CheckpointTuple | None
    # Each task's place in its step, from which its node is known.
    task_paths: dict[str, str]
    # False on a branch that a later fork left behind.
    is_current: bool = True
    # The parent's short id, if the parent has an older child.
    branches_from: str = ""

    @property
    def id(self) -> str:
        return id_of(self.saved.config)

    @property
    def short_id(self) -> str:
        return short_checkpoint(self.id)

    @property
    def namespace(self) -> str:
        return self.saved.config["configurable"].get("checkpoint_ns", "")

    @property
    def subgraphs(self) -> list[str]:
        return [level.partition(":")[0] for level in self.namespace.split("|") if level]

    @property
    def source(self) -> str:
        return self.saved.metadata.get("source", "")

    @property
    def title(self) -> str:
        nodes = dict.fromkeys(node for node, _ in self._tasks)
        return _SOURCES.get(self.source) or ", ".join(nodes) or "Step"

    @property
    def time(self) -> str:
        return clock(_moment(self.saved))

    @property
    def took(self) -> str:
        """Empty if the step began in an earlier run: the wait between the runs would count."""
        run_id = self.saved.metadata.get("run_id")
        if self.parent is None or self.parent.metadata.get("run_id") != run_id:
            return ""
        return duration(_moment(self.saved) - _moment(self.parent))

    @property
    def next(self) -> list[str]:
        values = self.saved.checkpoint["channel_values"]
        nodes = [name.rpartition(":")[2] for name in values if is_triggered(name, values[name])]
        return list(dict.fromkeys([*([START] if START in values else []), *nodes, *self.sent]))

    @property
    def sent(self) -> list[str]:
        """The next nodes that get a `Send`'s input, and not the state."""
        sends = self.saved.checkpoint["channel_values"].get(TASKS) or ()
        return list(dict.fromkeys(send.node for send in sends))

    @property
    def ends_graph(self) -> bool:
        # The channels of a bare `Pregel` have names of its own, which do not tell what is next.
        return not self.next and START in self.saved.checkpoint["channel_versions"]

    @cached_property
    def changes(self) -> list[Change]:
        return list(islice(self._changes(), _MOST_CHANGES + 1))

    @property
    def has_more_changes(self) -> bool:
        return len(self.changes) > _MOST_CHANGES

    @property
    def writes(self) -> list[tuple[str, str]]:
        """For each node that made this step, what it returned."""
        return [(node, tree(wrote, 3, entries=300)) for node, wrote in self._tasks if wrote]

    @property
    def happenings(self) -> list[tuple[str, ...]]:
        """What the nodes that ran from here raised, asked or got as an answer."""
        return [
            (*_HAPPENINGS[channel], self._node(self.saved, task_id), _detail(channel, value))
            for task_id, channel, value in self.saved.pending_writes or ()
            if channel in _HAPPENINGS and self.task_paths.get(task_id)
        ]

    @cached_property
    def _tasks(self) -> list[tuple[str, dict[str, Any]]]:
        if self.parent is None or self.source != "loop":
            return []
        written: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for task_id, channel, value in self.parent.pending_writes or ():
            is_the_servers = channel.startswith("__") and task_id not in self.task_paths
            if channel not in _HAPPENINGS and not is_the_servers:
                written[task_id] |= {} if channel.startswith(_TO_NODE) else {channel: value}
        return [(self._node(self.parent, task_id), wrote) for task_id, wrote in written.items()]

    def _node(self, origin: CheckpointTuple, task_id: str) -> str:
        kind, _, rest = self.task_paths.get(task_id, "").partition(", ")
        if kind.endswith("pull"):
            return rest
        sends, index = origin.checkpoint["channel_values"].get(TASKS) or (), rest.split(", ")[0]
        if index.isdecimal() and int(index) < len(sends):
            return sends[int(index)].node
        return "task" if kind else "command"

    def _changes(self) -> Iterator[Change]:
        now, was = self.saved.checkpoint, self.parent.checkpoint if self.parent else None
        old, old_versions = (was["channel_values"], was["channel_versions"]) if was else ({}, {})
        new = now["channel_values"]
        if self.source == "input" and START in new:
            yield from channel_changes("input", ABSENT, new[START])
        for name, version in now["channel_versions"].items():
            if not is_state(name) or version == old_versions.get(name):
                continue
            wrote = [values[name] for _, values in self._tasks if name in values]
            if wrote and (name not in new or (name in old_versions and name not in old)):
                # A DeltaChannel saves no value, only what was written to it.
                added = (x for value in wrote for x in channel_changes(name, ABSENT, value))
                yield from (replace(change, path=name) for change in added)
            else:
                yield from channel_changes(name, old.get(name, ABSENT), new.get(name, ABSENT))


def read_steps(thread_id: str, before: str = "") -> tuple[list[Step], bool]:
    """A page of steps, newest first and with those of subgraphs, and whether there are older."""
    edge = place(thread_id, checkpoint_id=before) if before else None
    found = list(project_saver().list(place(thread_id), before=edge, limit=PAGE + 1))
    steps = steps_of(thread_id, found[:PAGE], found[PAGE:])
    _mark_branches(thread_id, steps)
    return steps, len(found) > PAGE


def steps_of(
    thread_id: str, shown: Sequence[CheckpointTuple], at_hand: Sequence[CheckpointTuple] = ()
) -> list[Step]:
    known: dict[str, CheckpointTuple | None] = {id_of(x.config): x for x in (*shown, *at_hand)}
    for saved in shown:
        if saved.parent_config and id_of(saved.parent_config) not in known:
            known[id_of(saved.parent_config)] = project_saver().get_tuple(saved.parent_config)
    writes = Write.objects.filter(thread_id=thread_id, checkpoint_id__in=list(known))
    paths = dict(writes.exclude(task_path="").values_list("task_id", "task_path").distinct())
    return [Step(saved, known.get(id_of(saved.parent_config)), paths) for saved in shown]


def _mark_branches(thread_id: str, steps: Sequence[Step]) -> None:
    rows = Checkpoint.objects.filter(thread_id=thread_id)
    links = sorted(rows.values_list("checkpoint_id", "parent_id", "scope"), reverse=True)
    parents = {child: parent for child, parent, _ in links}
    first_children = {parent: child for child, parent, _ in links}
    # In each subgraph, as in the root graph, the newest checkpoint and its ancestors count.
    line = set()
    for cursor in {scope: child for child, _, scope in reversed(links)}.values():
        while cursor in parents:
            line.add(cursor)
            cursor = parents.pop(cursor)
    for step in steps:
        step.is_current = line >= {step.id, *(step.saved.metadata.get("parents") or {}).values()}
        parent = id_of(step.saved.parent_config)
        if parent and first_children.get(parent, step.id) != step.id:
            step.branches_from = short_checkpoint(parent)


def _moment(saved: CheckpointTuple) -> datetime:
    return datetime.fromisoformat(saved.checkpoint["ts"])


def _detail(channel: str, value: Any) -> str:
    if channel == ERROR:
        return folded(as_text(value if isinstance(value, str) else repr(value))[1:-1])
    items = value if isinstance(value, list | tuple) else [value]
    return folded(", ".join(as_text(getattr(item, "value", item)) for item in items))
