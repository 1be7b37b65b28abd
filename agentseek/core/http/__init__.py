"""What the routes of every app share."""
