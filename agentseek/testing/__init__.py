"""Executing runs inside a project's own tests, under Django's `TestCase` or under pytest."""

from agentseek.testing.crashes import crash_once
from agentseek.testing.queue import run_queued
from agentseek.testing.sdk import client

__all__ = ["client", "crash_once", "run_queued"]
