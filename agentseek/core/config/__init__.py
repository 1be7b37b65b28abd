"""What a process is told: `langgraph.json`, the objects that it names, and the settings."""
