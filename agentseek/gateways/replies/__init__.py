"""What a run says to its caller, for OpenAI's API, MCP and A2A alike."""
