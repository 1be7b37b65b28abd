"""Scores and comments that users and judges give to runs."""
