"""What every app stands on: configuration, auth, JSON, errors and the database."""
