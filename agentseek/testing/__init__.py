"""Executing runs inside a project's own tests, under Django's `TestCase` or under pytest."""

from agentseek.testing.clock import moving_clock
from agentseek.testing.crashes import crash_once
from agentseek.testing.queue import run_queued, send_event
from agentseek.testing.sdk import client

__all__ = ["client", "crash_once", "moving_clock", "run_queued", "send_event"]
