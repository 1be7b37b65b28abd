"""Threads, and the state that their checkpoints hold."""
