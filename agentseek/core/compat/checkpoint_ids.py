"""Making new checkpoints sort after those that have been read, whatever the clocks say.

LangGraph takes the highest id for a thread's newest checkpoint. It makes an id from the time, but
never from an earlier time than that of the process's last id. So we move that time forwards.
"""

import re

from agentseek.core.compat.parts import required

_MODULE = "langgraph.checkpoint.base.id:"
_ids = required("langgraph-checkpoint", _MODULE)
required("langgraph-checkpoint", f"{_MODULE}_last_v6_timestamp")

# The time in a UUID of version 6. One that begins with `f` is no clock's, and might overflow.
_TIME = re.compile(r"(?!f)([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})-")


def make_later_ids_than(checkpoint_id: str) -> None:
    if parts := _TIME.match(checkpoint_id):
        time = int("".join(parts.groups()), 16)
        if time > (_ids._last_v6_timestamp or 0):
            _ids._last_v6_timestamp = time
