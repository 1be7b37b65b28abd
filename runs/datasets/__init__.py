"""Choosing runs, and reading what each one made, for the tools that evaluate agents."""
