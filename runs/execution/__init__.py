"""Claiming runs and driving their graphs."""
