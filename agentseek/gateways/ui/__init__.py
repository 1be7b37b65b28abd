"""Generative UI: React components that a graph chooses."""
