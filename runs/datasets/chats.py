"""Comparing a chat with itself a step later, to tell what the step has added."""

from collections.abc import Callable, Hashable, Iterable
from difflib import SequenceMatcher
from typing import Any

from agentseek.core.encoding import dumps, jsonable
from runs.datasets.shared_messages import Fields
from threads.messages import Message, messages_in, role_of, text_of, tool_calls_of

Chat = list[Message]


def chat_in(value: Any) -> Chat:
    """The messages of a state, an output, or a write to `messages`. Empty if it is no chat."""
    if isinstance(value, dict) and "messages" in value:
        value = value["messages"]
    if isinstance(value, list) and set(map(type, value)) == {Fields}:
        return value
    return messages_in(jsonable(value)) or []


def identity(message: Message) -> Hashable:
    """Without `add_messages`, and in a node's write, a message may have no id."""
    return str(message["id"]) if message.get("id") else _likeness(message)


def without(chat: Chat, others: Chat) -> Chat:
    """`others` are from writes, and may have been given their ids since."""
    known = set(map(identity, others))
    return [x for x in chat if identity(x) not in known and _likeness(x) not in known]


def added(before: Chat, after: Chat) -> Chat:
    """What follows the last message that was there before. A summary goes in front of that."""
    return after[_ends_of_shared(before, after, identity)[1] :]


def after_input(given: Chat, made: Chat) -> Chat:
    """`made` without the input at its start, whose text a guardrail may have changed."""
    wanted, said = list(map(_said, given)), list(map(_said, made))
    # The start of the input may have been there before.
    for size in range(len(wanted), 0, -1):
        if said[:size] == wanted[-size:]:
            return made[size:]
    matched, start = _ends_of_shared(given, made, _said)
    for message in given[matched:]:
        rest = [role_of(x) for x in made[start : start + 2]]
        if rest[:1] == [role_of(message)]:
            start += 1
        elif rest == ["system", role_of(message)]:
            start += 2
    return made[start:]


def place_of_input(given: Chat, chat: Chat) -> int | None:
    """Where the chat has the input for the last time."""
    wanted, said = list(map(_said, given)), list(map(_said, chat))
    places = reversed(range(len(chat))) if given else ()
    return next((n for n in places if said[n : n + len(wanted)] == wanted), None)


def follow(start: Chat, steps: Iterable[Chat]) -> tuple[Chat, Chat]:
    """All that the steps have added, each message in its last form. Then the chat at the end.

    A message that is trimmed or summarised away still counts. A reply that is taken back does not.
    """
    made: Chat = []
    for chat in steps:
        if chat[: len(start)] == start:
            made += chat[len(start) :]
        else:
            now = {identity(x): x for x in chat}
            withdrawn = _withdrawn(start, now)
            made = [now.get(identity(x), x) for x in made if identity(x) not in withdrawn]
            made += added(start, chat)
        start = chat
    return made, start


def is_reply(message: Message) -> bool:
    return role_of(message) == "assistant" and not tool_calls_of(message)


def _withdrawn(before: Chat, now: dict[Hashable, Message]) -> set[Hashable]:
    """The chat's last message, if it is a reply that has gone while the one before it stays."""
    if len(before) < 2 or identity(before[-1]) in now or identity(before[-2]) not in now:
        return set()
    return {identity(before[-1])} if is_reply(before[-1]) else set()


def _ends_of_shared(one: Chat, other: Chat, key: Callable[[Message], Hashable]) -> tuple[int, int]:
    """For each chat, how many messages it has up to the last that both have."""
    first, second = list(map(key, one)), list(map(key, other))
    if second[: len(first)] == first:
        return len(first), len(first)
    *blocks, _ = SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
    return (blocks[-1].a + blocks[-1].size, blocks[-1].b + blocks[-1].size) if blocks else (0, 0)


def _said(message: Message) -> Hashable:
    return role_of(message), text_of(message)


def _likeness(message: Message) -> Hashable:
    return _said(message), dumps([message.get("tool_call_id"), tool_calls_of(message)])
