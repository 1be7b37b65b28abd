"""What a process does in the background: executing runs, and the periodic tasks."""
