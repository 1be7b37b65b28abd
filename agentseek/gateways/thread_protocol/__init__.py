"""LangGraph's thread protocol (v2), over server-sent events and over a WebSocket."""
