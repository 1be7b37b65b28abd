"""Assistants, their versions, and the graphs that they stand for."""
