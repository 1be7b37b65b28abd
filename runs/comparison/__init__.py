"""Figures of each version of an assistant and of its graph's code, which outlive the runs."""
