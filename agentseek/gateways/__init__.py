"""Other protocols, as thin translations onto the same runs, logs and access checks."""
