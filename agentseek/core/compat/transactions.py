"""Telling the code's own transactions from those that Django's `TestCase` wraps a test in."""

from typing import Any


def is_in_transaction(connection: Any) -> bool:
    return any(not block._from_testcase for block in connection.atomic_blocks)
