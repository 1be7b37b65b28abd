"""What differs between two states."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any

from agentseek.console.shared.chat import gist
from agentseek.console.shared.markup import folded
from agentseek.console.shared.redaction import read_own_names, redacted
from agentseek.core.db.fields import same_json
from agentseek.core.encoding import dumps
from agentseek.core.secrets import is_credential
from threads.messages import is_message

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


def channel_changes(name: str, before: Any, after: Any) -> Iterator[Change]:
    """The changes between two values of a state's channel, without their credentials."""
    read_own_names()
    if isinstance(before, list) and isinstance(after, list) and not is_credential(name):
        # Most of a conversation is as it was, and redacting that at each step would take seconds.
        pairs = zip(before, after, strict=False)
        shared = sum(1 for _ in takewhile(lambda x: dumps(x[0]) == dumps(x[1]), pairs))
        old, new = (redacted({name: side[shared:]})[name] for side in (before, after))
        return _list_changes(old, new, name, shared)
    old, new = (redacted({} if value is ABSENT else {name: value}) for value in (before, after))
    return changes(old, new)


def changes(before: Any, after: Any, path: str = "") -> Iterator[Change]:
    """The changes between two pieces of redacted JSON. Either piece may be ABSENT."""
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


def _list_changes(
    before: list[Any], after: list[Any], path: str, skipped: int = 0
) -> Iterator[Change]:
    old, new = ([json.dumps(item, sort_keys=True) for item in side] for side in (before, after))
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "replace" and end - start == new_end - new_start:
            for was, now in zip(range(start, end), range(new_start, new_end), strict=True):
                yield from changes(before[was], after[now], f"{path}[{skipped + now}]")
        elif kind != "equal":
            for was in range(start, end):
                yield Change(f"{path}[{skipped + was}]", before=before[was])
            for now in range(new_start, new_end):
                yield Change(f"{path}[{skipped + now}]", after=after[now])


def _line(value: Any) -> str:
    return folded(gist(value) if is_message(value) else json.dumps(value, ensure_ascii=False))
