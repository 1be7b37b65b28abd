"""Marks that skip a test of something that the installed release of a library lacks."""

import pytest

from agentseek.core.compat.parts import optional


def needs(name):
    """Skip unless there is an object at `package.module:attribute`."""
    return pytest.mark.skipif(optional(name) is None, reason=f"{name} is not in this release")


needs_delta_channel = needs("langgraph.channels.delta:DeltaChannel")
needs_transcript_channel = needs("langgraph.channels.transcript:TranscriptChannel")
needs_error_handlers = needs("langgraph.errors:NodeError")
needs_tools_mode = needs("langgraph.pregel._tools:")
needs_thread_protocol = needs("langgraph.stream:StreamTransformer")
needs_sdk_cache = needs("langgraph_sdk.cache:swr")
# For a test that calls a method or an argument which the oldest supported SDK lacks.
needs_newer_sdk = needs("langgraph_sdk.client:SyncThreadsClient.prune")
# An older LangGraph gives all of a node's interrupts one id, and replays an answer in time travel.
needs_newer_interrupts = needs("langgraph.pregel._task_status:")
needs_msgpack_allowlist = needs("langgraph.checkpoint.serde._msgpack:")
