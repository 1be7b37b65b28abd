"""What differs between two states."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from agentseek.console.chat import gist, is_message, role_of
from agentseek.console.markup import one_line
from agentseek.core.db.fields import same_json

ABSENT: Any = object()


@dataclass(frozen=True)
class Change:
    path: str
    before: Any = ABSENT
    after: Any = ABSENT

    @property
    def lines(self) -> list[tuple[str, str]]:
        """What went and what came, each on one line."""
        sides = (("removed", self.before), ("added", self.after))
        return [(kind, _line(value)) for kind, value in sides if value is not ABSENT]


def changes(before: Any, after: Any, path: str = "") -> Iterator[Change]:
    """Between two pieces of JSON. Either may be ABSENT."""
    if before is ABSENT and after and isinstance(after, dict | list) and not is_message(after):
        before = type(after)()
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            inner = f"{path}.{key}" if path else key
            yield from changes(before.get(key, ABSENT), after.get(key, ABSENT), inner)
    elif isinstance(before, list) and isinstance(after, list):
        yield from _list_changes(before, after, path)
    elif not same_json(before, after):
        yield Change(path, before, after)


def _list_changes(before: list[Any], after: list[Any], path: str) -> Iterator[Change]:
    old, new = ([json.dumps(item, sort_keys=True) for item in side] for side in (before, after))
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "replace" and end - start == new_end - new_start:
            for was, now in zip(range(start, end), range(new_start, new_end), strict=True):
                yield from changes(before[was], after[now], f"{path}[{now}]")
        elif kind != "equal":
            yield from (Change(f"{path}[{i}]", before=before[i]) for i in range(start, end))
            yield from (Change(f"{path}[{i}]", after=after[i]) for i in range(new_start, new_end))


def _line(value: Any) -> str:
    return f"{role_of(value)}: {gist(value)}" if is_message(value) else one_line(value, 300)
