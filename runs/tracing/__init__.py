"""What happened inside a run, and what it cost. One callback handler feeds both."""
