"""The nodes that an assistant names as the ones that answer, and what they write in a run."""

from typing import Any, Self

from agentseek.core.errors import Invalid
from agentseek.gateways.replies.tokens import is_middleware
from assistants.graphs import check_nodes
from assistants.models import Assistant
from threads.messages import Message, messages_written, role_of, text_of

_KEY = "answer_nodes"
# The node of `create_agent` whose messages its middleware may overrule.
_MODEL = "model"


class AnswerNodes:
    def __init__(self, names: list[str]) -> None:
        self.names = names
        # The last message of each of these nodes, which the graph may yet change or remove.
        self.newest: dict[str, Message] = {}
        # By a message's id, the node that first wrote it. A subgraph returns the others' too.
        self._writers: dict[str, str] = {}
        self._subgraphs: set[str] = set()

    @classmethod
    def of(cls, assistant: Assistant) -> Self | None:
        names = assistant.metadata.get(_KEY) or []
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise Invalid(f"`{_KEY}` in the assistant's metadata must be a list of names.")
        check_nodes(assistant.graph_id, names)
        return cls(names) if names else None

    def read(self, update: dict[str, Any]) -> None:
        """Takes each `updates` event of the root graph."""
        for name, values in update.items():
            node = _MODEL if is_middleware(name) and name not in self.names else name
            for message in messages_written(values):
                key = message.get("id")
                writer = self._writers.setdefault(key, node) if key else node
                if role_of(message) == "user":
                    self._subgraphs.add(node)
                elif role_of(message) in ("assistant", "tool") and node == writer in self.names:
                    self.newest[node] = message

    def texts_besides(self, node: str) -> list[str]:
        """What the other nodes have said. Not one that returns the chat, whose last may be old."""
        others = (x for name, x in self.newest.items() if name not in {node, *self._subgraphs})
        return [text for x in others if role_of(x) == "assistant" and (text := text_of(x))]
