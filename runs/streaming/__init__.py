"""The event log: what a run writes to it, and how readers follow it."""
