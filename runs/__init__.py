"""Runs: their queue, their execution and their streams."""
